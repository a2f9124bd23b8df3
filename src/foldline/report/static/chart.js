// Context size, cost and cache hits, call by call. The chart is also the slider that selects a call.

const COSTS = { cached: "Cached input", fresh: "New input and output", own: "Summaries and recall" };
const PLOT = { left: 46, right: 10, top: 30, gap: 30, costs: 44, hits: 26, presence: 10, axis: 24 };

class Chart {
  constructor(session, viewer) {
    this.session = session;
    this.viewer = viewer;
    this.fitsAll = false;
    this.tip = h("div", { class: "tip", hidden: true });
    this.plot = h("div", {
      class: "plot",
      tabindex: 0,
      role: "slider",
      "aria-label": "Call. Arrow keys move by one call, Page Up and Page Down by one fold.",
      "aria-valuemin": 1,
      "aria-valuemax": session.calls.length,
      onkeydown: (event) => this.onKey(event),
      onclick: (event) => viewer.select(this.callAt(event)),
      onpointermove: (event) => this.hover(event),
      onpointerleave: () => this.leave(),
    });
    const kinds = Object.keys(KINDS).filter((kind) => session.calls.some((call) => call.kinds[kind]));
    const keys = [...kinds.map((kind) => [kind, KINDS[kind]]), ["line-whole", "Uncompacted"], ["line-window", "Window"]];
    const onchange = (event) => {
      this.fitsAll = event.target.checked;
      this.draw();
    };
    this.node = h("section", { class: "card chart" },
      h("div", { class: "heading" },
        h("h2", {}, "Tokens in each request"),
        h("ul", { class: "legend" }, keys.map(([kind, name]) => h("li", {}, swatch(kind), name))),
        h("label", {}, h("input", { type: "checkbox", onchange }), "Fit all lines"),
      ),
      h("div", { class: "stage" }, this.plot, this.tip),
    );
    new ResizeObserver(() => {
      if (this.plot.clientWidth !== this.width) requestAnimationFrame(() => this.draw());
    }).observe(this.plot);
  }

  /** The left edge of a call's band. */
  x(number) {
    return +(PLOT.left + (number - 1) * this.band).toFixed(2);
  }

  draw() {
    const { calls } = this.session;
    this.width = this.plot.clientWidth;
    if (!this.width) return;
    this.band = (this.width - PLOT.left - PLOT.right) / calls.length;
    const strips = [
      [this.width < 600 ? 150 : 200, this.sizes],
      ...(this.viewer.search ? [[PLOT.presence, this.presence]] : []),
      [PLOT.costs, this.costs],
      [PLOT.hits, this.hits],
    ];
    let top = PLOT.top;
    const drawn = strips.map(([height, strip]) => {
      const nodes = strip.call(this, top, height);
      top += height + PLOT.gap;
      return nodes;
    });
    this.bottom = top - PLOT.gap;
    const line = (name) => svg("line", { class: name, y1: PLOT.top, y2: this.bottom });
    [this.cursor, this.pointer] = [line("cursor"), line("pointer")];
    this.handle = svg("text", { class: "handle", y: this.bottom + 17, "text-anchor": "middle" });
    this.numbers = this.axis();
    fill(this.plot, svg("svg", { width: this.width, height: this.bottom + PLOT.axis, "aria-hidden": "true" },
      drawn, this.numbers, this.pointer, this.cursor, this.handle));
    this.leave();
    this.mark();
  }

  sizes(top, height) {
    const { calls } = this.session;
    const [sent, uncompacted, limit] = ["tokens", "uncompacted", "window"].map((key) => largest(calls.map((call) => call[key])));
    // A line far above the other would flatten the requests, so it is named and not drawn.
    const [lower, upper] = [uncompacted, limit].sort((a, b) => a - b);
    const reach = this.fitsAll || upper < lower * 1.6 ? upper : lower;
    const ceiling = Math.max(sent, reach, 1) * 1.16;
    const y = (tokens) => top + height * (1 - tokens / ceiling);
    const label = (x, baseline, anchor, text) => svg("text", { class: "label", x, y: baseline, "text-anchor": anchor }, text);
    return [
      ticks(ceiling, 4).map((tokens) => this.rule(y(tokens), short(tokens))),
      this.stack(Object.keys(KINDS), (call) => call.kinds, y),
      svg("clipPath", { id: "sizes" }, svg("rect", { x: 0, y: top, width: this.width, height })),
      svg("g", { "clip-path": "url(#sizes)" },
        svg("path", { class: "line-whole", d: `M${this.steps(calls.map((call) => y(call.uncompacted))).join("L")}` }),
        svg("path", { class: "line-window", d: `M${this.steps(calls.map((call) => y(call.window))).join("L")}` }),
      ),
      this.folds(height),
      label(PLOT.left + 16, Math.max(y(calls[0].window) - 6, top + 10), "start", `Window ${short(calls[0].window)}${limit > ceiling ? " ↑" : ""}`),
      uncompacted > ceiling && label(this.width - PLOT.right - 16, top + 12, "end", `Uncompacted ${short(uncompacted)} ↑`),
    ];
  }

  presence(top, height) {
    const { states, query } = this.viewer.search;
    const strip = (state) => this.area(state, states.map((own) => top + (own === state ? 0 : height)), states.map(() => top + height));
    const name = `“${query.length > 16 ? `${query.slice(0, 16)}…` : query}”`;
    return [this.rule(top + height, ""), strip("seen"), strip("lost"), this.title(top, name, { seen: "In view", lost: "Out of view" })];
  }

  costs(top, height) {
    const { calls, priced } = this.session;
    const ceiling = largest(calls.map((call) => sum(Object.values(call.costs)))) || 1;
    const y = (cost) => top + height * (1 - cost / ceiling);
    return [
      this.rule(top, priced ? `$${+ceiling.toPrecision(2)}` : short(ceiling)),
      this.rule(top + height, "0"),
      this.stack(Object.keys(COSTS), (call) => call.costs, y),
      this.title(top, priced ? "Cost" : "Cost, in input tokens", this.width < 600 ? {} : COSTS),
    ];
  }

  hits(top, height) {
    const { calls } = this.session;
    const tops = calls.map((call) => top + height * (1 - (call.hits ?? 0)));
    const known = calls.some((call) => call.hits !== null);
    return [
      this.rule(top, "100%"),
      this.rule(top + height, "0"),
      this.area("hits", tops, calls.map(() => top + height)),
      this.title(top, known ? "Cache hits" : "Cache hits: no usage was reported", {}),
    ];
  }

  /** A fold's flag has its number where there is room for one. */
  folds(height) {
    const { folds } = this.session;
    const crowded = folds.length * 22 > this.width - PLOT.left;
    let taken = -Infinity;
    return folds.map((fold) => {
      const x = this.x(fold.call);
      const numbered = !crowded && x - taken >= 19;
      if (numbered) taken = x;
      const onclick = (event) => {
        event.stopPropagation();
        this.viewer.openFold(fold);
      };
      const y = numbered ? PLOT.top - 19 : PLOT.top - 5;
      return svg("g", { class: `flag ${fold.undone ? "undone" : ""}`, "data-fold": fold.number },
        !crowded && svg("line", { x1: x, x2: x, y1: y, y2: PLOT.top + height }),
        svg("circle", { cx: x, cy: y, r: numbered ? 9 : 3, onclick }, svg("title", {}, `${capital(fold.name)}: ${fold.span}`)),
        numbered && svg("text", { x, y: y + 3.5, "text-anchor": "middle" }, String(fold.number)),
      );
    });
  }

  axis() {
    const numbers = ticks(this.session.calls.length, this.width / 80).filter((n) => n >= 1 && Number.isInteger(n));
    return numbers.map((n) => svg("text", { x: this.x(n + 0.5), y: this.bottom + 17, "text-anchor": "middle" }, whole(n)));
  }

  rule(y, label) {
    return [
      svg("line", { class: "rule", x1: PLOT.left, x2: this.width - PLOT.right, y1: y, y2: y }),
      svg("text", { x: PLOT.left - 7, y: y + 4, "text-anchor": "end" }, label),
    ];
  }

  title(top, name, keys) {
    const key = ([kind, label]) => [svg("tspan", { class: kind, dx: 14 }, "■"), svg("tspan", { dx: 4 }, label)];
    return svg("text", { x: PLOT.left, y: top - 7 }, svg("tspan", { class: "name" }, name), Object.entries(keys).map(key));
  }

  stack(kinds, valuesOf, y) {
    const { calls } = this.session;
    let floor = calls.map(() => 0);
    return kinds.map((kind) => {
      const below = floor;
      floor = calls.map((call, index) => below[index] + valuesOf(call)[kind]);
      return this.area(kind, floor.map(y), below.map(y));
    });
  }

  area(kind, tops, bottoms) {
    return svg("path", { class: kind, d: `M${[...this.steps(tops), ...this.steps(bottoms).reverse()].join("L")}Z` });
  }

  steps(heights) {
    return heights.flatMap((y, index) => [index + 1, index + 2].map((n) => `${this.x(n)} ${y.toFixed(1)}`));
  }

  /** Moves the cursor to the selected call. */
  mark() {
    if (!this.cursor) return;
    const { call, fold, tab } = this.viewer;
    const x = this.place(this.cursor, call.number);
    const label = clamp(x, 34, this.width - 34);
    fill(this.handle, `Call ${whole(call.number)}`).setAttribute("x", label);
    for (const node of this.numbers) node.classList.toggle("covered", Math.abs(node.getAttribute("x") - label) < 48);
    for (const flag of this.plot.querySelectorAll(".flag")) {
      flag.classList.toggle("open", tab === "folds" && +flag.dataset.fold === fold?.number);
    }
    this.plot.setAttribute("aria-valuenow", call.number);
    this.plot.setAttribute("aria-valuetext", `Call ${call.number}, ${whole(call.tokens)} tokens`);
  }

  place(line, number) {
    const x = this.x(number + 0.5);
    for (const end of ["x1", "x2"]) line.setAttribute(end, x);
    return x;
  }

  callAt(event) {
    const x = event.clientX - this.plot.getBoundingClientRect().left - PLOT.left;
    return clamp(Math.floor(x / this.band) + 1, 1, this.session.calls.length);
  }

  hover(event) {
    if (event.pointerType === "touch" || event.target.closest(".flag circle")) return this.leave();
    const call = this.session.call(this.callAt(event));
    const row = (name, value, kind) => h("div", {}, h("span", {}, kind && swatch(kind), name), h("span", {}, value));
    fill(this.tip,
      h("strong", {}, row(`Call ${whole(call.number)}`, whole(call.tokens))),
      Object.keys(KINDS).reverse().filter((kind) => call.kinds[kind]).map((kind) => row(KINDS[kind], whole(call.kinds[kind]), kind)),
      row("Uncompacted", whole(call.uncompacted), "line-whole"),
      row("Cost", this.session.cost(sum(Object.values(call.costs)))),
      call.hits !== null && row("Cache hits", percent(call.hits)),
    );
    const x = this.place(this.pointer, call.number);
    this.pointer.classList.remove("covered");
    this.tip.hidden = false;
    this.tip.style.left = `${Math.max(0, x > this.width / 2 ? x - this.tip.offsetWidth - 12 : x + 12)}px`;
  }

  leave() {
    this.tip.hidden = true;
    this.pointer?.classList.add("covered");
  }

  onKey(event) {
    const now = this.viewer.call.number;
    const last = this.session.calls.length;
    const folds = this.session.folds.map((fold) => fold.call);
    const target = {
      ArrowLeft: now - 1,
      ArrowDown: now - 1,
      ArrowRight: now + 1,
      ArrowUp: now + 1,
      Home: 1,
      End: last,
      PageUp: folds.findLast((call) => call < now) ?? 1,
      PageDown: folds.find((call) => call > now) ?? last,
    }[event.key];
    if (target === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.viewer.select(target);
  }
}

/** Round numbers from 0 to `most`, about `count` of them. */
function ticks(most, count) {
  const power = 10 ** Math.floor(Math.log10(most / count));
  const step = power * [1, 2, 5, 10].find((factor) => most / (power * factor) <= count * 1.3);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step);
}
