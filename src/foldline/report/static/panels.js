// The three panels under the chart: a call's request, a fold, and search.

const TRIGGERS = {
  pressure: "the request neared the window",
  payback: "carrying the old span cost more than folding it",
  overflow: "the provider refused the request as too large",
  manual: "it was asked for",
  size: "the request neared the limit in bytes",
};
const MEASURES = {
  fold: "",
  digest: "Code made it, with no new summary.",
  trim: "Old messages were shortened in place.",
  drop: "The oldest messages were dropped, with no summary.",
};

const pane = (title, aside, ...content) =>
  h("section", { class: "pane" },
    h("header", {}, h("h3", {}, title), h("span", {}, aside)),
    h("div", { class: "scroll" }, content),
  );
const empty = (text) => h("p", { class: "empty" }, text);
const command = (...words) => h("code", {}, ["foldline", ...words].map(quoted).join(" "));
const quoted = (word) => (/^[\w.@+/-]+$/.test(word) ? word : `'${String(word).replaceAll("'", "'\\''")}'`);
const foldLink = (viewer, fold) => link(fold.name, () => viewer.openFold(fold));
const callLink = (viewer, number) => link(`call ${whole(number)}`, () => viewer.select(number));
const joined = (nodes) => nodes.map((node, index) => [index > 0 && ", ", node]);

function requestPanel(viewer) {
  const { session, call, search } = viewer;
  const sent = session.sent(call);
  const pattern = search?.pattern;
  const known = session.call(call.number - 1)?.messages ?? call.messages;
  const takers = new Map();
  for (const fold of session.standing(call).reverse()) {
    for (const id of fold.replaced) takers.set(session.items[id].number, fold);
  }
  const gaps = gapsIn(sent);
  const row = (item) => {
    const altered = session.isAltered(item);
    const badges = [
      search?.ids.has(item.id) && badge("match", "found"),
      altered && badge(takers.has(item.number) ? `cut by ${takers.get(item.number).name}` : "altered", "warn"),
      item.number > known && badge("new"),
    ];
    const extra = () => altered && h("details", { class: "part" },
      h("summary", {}, "As the client gave it"), blocksOf(session.original(item.number), pattern));
    return [gapRow(viewer, gaps.get(item), takers), messageRow(item, { badges, pattern, extra })];
  };
  const following = session.following(call).map((item, index) => messageRow(item, { open: index < 4, pattern }));
  const isSent = session.overview.calls > 0;
  const facts = [
    `${whole(call.tokens)} tokens, ${percent(call.tokens / call.window)} of the window`,
    call.uncompacted > call.tokens && `${whole(call.uncompacted)} uncompacted`,
    call.hits !== null && `${percent(call.hits)} cached`,
    call.billed ? `cost ${session.cost(sum(Object.values(call.costs)))}` : "not answered",
    session.isStored && when(call.time),
  ];
  return [
    h("p", { class: "facts" }, isSent ? facts.filter(Boolean).join(" · ") : "No call has been made yet. This is the view as it stands."),
    h("div", { class: "panes request" },
      pane("What the model saw", counted(call.length, "message"), rowsOf(sent, row)),
      pane("What came next", "", following.length ? following
        : call.reply ? h("div", { class: "body" }, textOf(call.reply, pattern)) : empty("No reply is on record.")),
    ),
    session.isStored && h("p", { class: "hint" }, "The exact request: ", command("show", session.overview.id, isSent ? call.number : "next", "--json")),
  ];
}

/** The numbers of the messages that are missing just before each item of a request. */
function gapsIn(sent) {
  const present = new Set(sent.map((item) => item.number));
  const gaps = new Map();
  for (const item of sent) {
    const missing = [];
    for (let number = item.number - 1; number > 0 && !present.has(number); number--) {
      present.add(number);
      missing.push(number);
    }
    gaps.set(item, missing.reverse());
  }
  return gaps;
}

function gapRow(viewer, missing, takers) {
  if (!missing.length) return null;
  const folds = [...new Set(missing.map((number) => takers.get(number)))].filter(Boolean).sort((a, b) => a.number - b.number);
  const links = folds.map((fold) => foldLink(viewer, fold));
  const span = missing.length > 1 ? `m${missing[0]} to m${missing.at(-1)} are` : `m${missing[0]} is`;
  return h("div", { class: "gap" }, `${span} out of view`, links.length > 0 && ": ",
    links.length > 4 ? [links[0], " to ", links.at(-1)] : joined(links));
}

function foldsPanel(viewer) {
  const { session, fold } = viewer;
  const chip = (each) => h("button", {
    type: "button",
    class: `chip ${each.undone ? "undone" : ""}`,
    "aria-pressed": String(each === fold),
    "data-focus": `fold-${each.number}`,
    onclick: () => viewer.openFold(each),
  }, capital(each.name));
  const note = ({ call, what, detail }) => h("div", { class: "note" },
    call <= session.calls.length ? callLink(viewer, call) : h("span", {}, "since"), h("b", {}, what), h("span", {}, detail));
  return [
    fold ? [h("div", { class: "chips" }, session.folds.map(chip)), foldDetail(viewer, fold)] : empty("Nothing was folded in this session."),
    session.notes.length > 0 && h("details", { class: "notes", open: !fold },
      h("summary", {}, `Every change and failure (${whole(session.notes.length)})`), rowsOf(session.notes, note)),
  ];
}

function foldDetail(viewer, fold) {
  const { session, search } = viewer;
  const pattern = search?.pattern;
  const checkpoint = session.items[fold.checkpoint];
  const replaced = fold.replaced.map((id) => session.items[id]);
  const next = session.call(fold.call);
  const remains = new Map(next && fold.undone !== fold.call ? session.sent(next).map((item) => [item.number, item]) : []);
  const row = (item) => {
    const left = item.number > 0 && remains.get(item.number);
    const badges = [search?.ids.has(item.id) && badge("match", "found"), left && badge("shortened", "warn")];
    const extra = () => left && h("details", { class: "part" }, h("summary", {}, "What was left of it"), blocksOf(left, pattern));
    return messageRow(item, { badges, pattern, extra });
  };
  const isLast = fold === session.folds.findLast((each) => !each.undone);
  const { id } = session.overview;
  return [
    h("p", { class: "facts" },
      `From ${whole(fold.before)} to ${whole(fold.after)} tokens, `,
      next ? ["before ", callLink(viewer, fold.call)] : "after the last call",
      `, because ${TRIGGERS[fold.trigger]}. ${MEASURES[fold.measure]}`,
      fold.attempt?.cost > 0 && ` The summary cost ${dollars(fold.attempt.cost)}.`,
      fold.undone && [" ", badge("undone", "warn")],
    ),
    h("div", { class: "panes" },
      pane("The checkpoint", checkpoint ? `${short(checkpoint.tokens)} tokens` : "",
        checkpoint ? checkpointParts(checkpoint, pattern) : empty("There is no checkpoint.")),
      pane("What it replaced", `${fold.span} · ${short(sum(replaced.map((item) => item.tokens)))} tokens`, rowsOf(replaced, row)),
    ),
    session.isStored && h("p", { class: "hint" },
      isLast && ["Take it back: ", command("undo", id), h("br")],
      "Try another summary: ", command("compact", id, "--again", fold.number, "--dry-run", "--endpoint", "URL")),
  ];
}

function searchPanel(viewer) {
  const { session, call, search } = viewer;
  if (!search) return empty("Type a word, a path or a rule that the agent seems to have forgotten.");
  const shown = search.shown(call);
  const inView = new Set(shown.map((item) => item.number));
  const takers = search.takers(call);
  const row = (item) => {
    const fold = takers.get(item.number);
    let state = badge("cut on arrival", "bad");
    if (item.number > call.messages) state = badge("said later");
    else if (inView.has(item.number)) state = badge("in view", "good");
    else if (fold) state = badge(`taken out by ${fold.name}`, "bad");
    const first = session.calls.find((each) => each.messages >= item.number);
    const extra = () => h("p", { class: "hint" },
      first && ["Arrived for ", callLink(viewer, first.number), ". "],
      fold && !inView.has(item.number) && ["Taken out by ", foldLink(viewer, fold), ". "],
      session.isStored && item.number > 0 && ["Keep it in view: ", command("pin", session.overview.id, "NAME", "--handle", `m${item.number}`)]);
    return messageRow(item, { badges: [state], pattern: search.pattern, extra: () => item.number > 0 && extra() });
  };
  const hits = [...shown.filter((item) => !search.ids.has(item.number - 1)), ...search.originals];
  return [
    verdict(viewer, shown, takers),
    hits.length > 0 && h("div", { class: "panes one" }, pane("Matches", `${whole(hits.length)}, as of call ${whole(call.number)}`, rowsOf(hits, row))),
  ];
}

/** Whether the model could see the text at the selected call, in a sentence or two. */
function verdict(viewer, shown, takers) {
  const { call, search } = viewer;
  const say = (tone, headline, ...rest) => h("p", { class: `verdict ${tone}`, role: "status" }, h("strong", {}, headline), " ", rest);
  const at = `at call ${whole(call.number)}.`;
  if (shown.length) {
    const messages = new Set(shown.map((item) => item.number).filter(Boolean));
    const others = new Set(shown.filter((item) => !item.number).map((item) => `the ${item.blocks[0].label}`));
    const places = [...others, ...(messages.size ? [counted(messages.size, "message")] : [])];
    const gone = search.originals.filter(({ number }) => number <= call.messages && !messages.has(number)).length;
    return say("good", `In view ${at}`, `It stands in ${places.join(" and ")}.`, gone > 0 && ` It is gone from ${counted(gone, "message")}.`);
  }
  if (!search.ids.size) return say("", "Not on record.", "Nothing in this session holds this exact text.");
  const seen = search.lastSeen(call);
  const [fold] = takers.values();
  const last = seen > 0 && ["The model last saw it at ", callLink(viewer, seen), ". "];
  if (fold && fold.call > seen) return say("bad", `Out of view ${at}`, "It was taken out by ", foldLink(viewer, fold), ". ", last);
  if (seen) return say("bad", `Out of view ${at}`, last, "No fold took it out.");
  if (search.states[call.number - 1] === "lost") {
    return say("bad", `Out of view ${at}`, "It was cut from its message on arrival, so the model never saw it.");
  }
  const first = search.states.findIndex((state) => state !== "unsaid") + 1;
  return say("", `Not yet said ${at}`, first > 0 && ["It first comes up at ", callLink(viewer, first), "."]);
}
