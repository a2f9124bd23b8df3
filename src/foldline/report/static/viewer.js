// One session on the page: what is selected, and the controls that change it.

const PANELS = { request: requestPanel, folds: foldsPanel, search: searchPanel };
const TYPING_PAUSE_MS = 150;

class Viewer {
  /** `place` holds the selection in the address, so that a reload keeps it. */
  constructor(session, place) {
    this.session = session;
    this.place = place;
    this.hash = location.hash;
    this.call = session.call(+place.get("call")) ?? session.calls.at(-1);
    this.fold = session.folds[place.get("fold") - 1] ?? session.folds.at(-1);
    this.tab = place.get("tab") === "folds" ? "folds" : "request";
    this.search = null;
  }

  mount(page) {
    const { overview, figures, remark } = this.session;
    const facts = [overview.model, counted(overview.calls, "call"), counted(overview.folds, "fold"),
      overview.parent && `branch of ${overview.parent}`, this.session.isStored && when(overview.updated)];
    const figure = ({ label, value, note }) =>
      h("div", { class: "card" }, h("dt", {}, label), h("dd", { class: "value" }, value), h("dd", {}, note));
    fill(page, h("h1", {}, overview.title || overview.id), h("p", { class: "facts" }, facts.filter(Boolean).join(" · ")));
    this.chart = new Chart(this.session, this);
    this.panel = h("div", { class: "panel", id: "panel", role: "tabpanel" });
    page.append(
      ...(overview.calls ? [h("dl", { class: "figures" }, figures.map(figure)), this.chart.node] : []),
      h("section", { class: "card" }, h("div", { class: "tools" }, this.tabs(), this.stepper(), this.searchBox()), this.panel),
      h("footer", {}, remark),
    );
    this.chart.draw();
    this.show();
  }

  tabs() {
    const names = Object.keys(PANELS);
    const onkeydown = (event) => {
      const step = { ArrowLeft: names.length - 1, ArrowRight: 1 }[event.key];
      if (!step) return;
      const next = this.tabButtons[(names.indexOf(this.tab) + step) % names.length];
      next.click();
      next.focus();
    };
    const tab = (name) => h("button", {
      type: "button", role: "tab", id: `tab-${name}`, "aria-controls": "panel", onclick: () => this.show(name),
    }, capital(name));
    this.tabButtons = names.map(tab);
    return h("div", { class: "tabs", role: "tablist", onkeydown }, this.tabButtons);
  }

  stepper() {
    const last = this.session.calls.length;
    const step = (label, sign, by) => h("button", { type: "button", "aria-label": label, onclick: () => this.select(this.call.number + by) }, sign);
    const onchange = () => this.select(Math.round(this.number.valueAsNumber) || this.call.number);
    this.number = h("input", { type: "number", min: 1, max: last, "aria-label": "Call number", onchange });
    return h("div", { class: "stepper" }, step("Previous call", "‹", -1), "Call", this.number, `of ${whole(last)}`, step("Next call", "›", 1));
  }

  searchBox() {
    let timer;
    const oninput = (event) => {
      clearTimeout(timer);
      timer = setTimeout(() => this.find(event.target.value.trim()), TYPING_PAUSE_MS);
    };
    return h("input", {
      type: "search", maxlength: 500, spellcheck: "false", autocomplete: "off", oninput,
      placeholder: "Search: could the model see this?", "aria-label": "Search the session",
    });
  }

  find(query) {
    this.search = query ? new Search(this.session, query) : null;
    this.chart.draw();
    this.show(query ? "search" : this.tab);
  }

  select(number) {
    this.call = this.session.call(clamp(number, 1, this.session.calls.length));
    this.show(this.search && this.tab === "search" ? "search" : "request");
  }

  openFold(fold) {
    this.fold = fold;
    this.show("folds");
  }

  show(tab = this.tab) {
    this.tab = tab;
    for (const button of this.tabButtons) {
      const selected = button.id === `tab-${tab}`;
      button.setAttribute("aria-selected", selected);
      button.tabIndex = selected ? 0 : -1;
    }
    this.number.value = this.call.number;
    this.chart.mark();
    const focused = this.panel.contains(document.activeElement) && document.activeElement;
    this.panel.setAttribute("aria-labelledby", `tab-${tab}`);
    fill(this.panel, PANELS[tab](this));
    const chip = this.panel.querySelector(".chip[aria-pressed=true]");
    if (chip) chip.parentNode.scrollTop = chip.offsetTop - chip.parentNode.firstChild.offsetTop - 31;
    if (focused) {
      const same = this.panel.querySelector(`[data-focus="${focused.dataset.focus}"]`);
      (same ?? document.getElementById(`tab-${tab}`)).focus({ preventScroll: true });
    }
    this.remember();
  }

  /** After a pause, since browsers limit how often the address may change. */
  remember() {
    const values = { call: this.call.number, tab: this.tab, fold: this.fold?.number ?? 0 };
    for (const [name, value] of Object.entries(values)) this.place.set(name, value);
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      if (location.hash !== this.hash) return; // The reader has gone elsewhere meanwhile.
      history.replaceState(null, "", `#${this.place}`);
      this.hash = location.hash;
    }, TYPING_PAUSE_MS);
  }
}
