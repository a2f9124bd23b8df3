// Messages as rows that open. A row's text is put on the page only once it is open.

const FIRST_CHARACTERS = 20_000;
const FIRST_ROWS = 300;
const SHORT_PART = 1000;
const PARTS = { pins: "Pins", "user-words": "The user's words", summary: "Summary", index: "Index" };

function messageRow(item, { open = false, badges = [], pattern = null, extra = () => null } = {}) {
  const found = pattern && item.blocks.find((block) => pattern.test(block.text));
  const lead = found || item.blocks.at(-1);
  const row = h("details", { class: "message", open, "data-number": item.number },
    h("summary", {},
      h("span", { class: "number" }, item.number ? `m${item.number}` : ""),
      h("span", { class: "speaker" }, swatch(lead.kind), h("span", {}, lead.label)),
      h("span", { class: "preview" }, marked(found ? excerpt(lead.text, pattern) : gist(lead), pattern)),
      badges,
      h("span", { class: "size" }, item.tokens ? short(item.tokens) : ""),
    ),
  );
  const reveal = () => {
    if (row.open && row.children.length === 1) row.append(h("div", { class: "body" }, blocksOf(item, pattern), extra()));
  };
  row.addEventListener("toggle", reveal);
  reveal();
  return row;
}

function blocksOf(item, pattern) {
  return item.blocks.map((block) => [item.blocks.length > 1 && h("h4", {}, block.label), textOf(block.text, pattern)]);
}

/** A long text is shown in part, around its first match. */
function textOf(text, pattern) {
  const match = pattern ? text.search(pattern) : 0;
  const start = match > FIRST_CHARACTERS / 2 && text.length > FIRST_CHARACTERS ? match - 1000 : 0;
  const part = text.slice(start, start + FIRST_CHARACTERS);
  const node = h("pre", {}, start > 0 && "…", marked(part || "(empty)", pattern));
  if (part.length === text.length) return node;
  const rest = link(`Show all ${whole(text.length)} characters`, () => {
    fill(node, marked(text, pattern));
    rest.remove();
  });
  return [node, rest];
}

/** Tools and checkpoints always open in the same way, so they are described by what they hold. */
function gist({ kind, label, text }) {
  let names = [];
  if (label === "tools") names = [...text.matchAll(/^ {4,6}"name": "(.*)"/gm)].map((match) => match[1]);
  if (kind === "checkpoint") names = partsOf(text).map(({ name }) => name);
  return names.join(", ") || excerpt(text, null);
}

function excerpt(text, pattern) {
  const start = pattern ? Math.max(0, text.search(pattern) - 24) : 0;
  return (start ? "…" : "") + text.slice(start, start + 400).replace(/\s+/g, " ").trim().toWellFormed();
}

/** A list that grows when it is asked to. */
function rowsOf(values, rowOf, start = 0) {
  const end = start + FIRST_ROWS;
  const more = h("div", { class: "gap" }, link(`Show more (${whole(values.length - end)} left)`, () => {
    more.replaceWith(fill(document.createDocumentFragment(), rowsOf(values, rowOf, end)));
  }));
  return [values.slice(start, end).map((value, index) => rowOf(value, start + index)), end < values.length && more];
}

/** Text inside a checkpoint cannot forge these tags. */
function partsOf(text) {
  const found = text.matchAll(/^<foldline-(pins|user-words|summary|index)>\n([^]*?)\n<\/foldline-\1>$/gm);
  return [...found].map(([, tag, body]) => ({ name: PARTS[tag], body }));
}

/** Long parts start closed, so that the summary is not pushed out of sight. */
function checkpointParts(item, pattern) {
  const { text } = item.blocks[0];
  const parts = partsOf(text);
  if (!parts.length) return h("div", { class: "body" }, textOf(text, pattern));
  return parts.map(({ name, body }, index) => {
    const open = name === PARTS.summary || index === parts.length - 1 || body.length < SHORT_PART || !!pattern?.test(body);
    return h("details", { class: "part", open },
      h("summary", {}, name, h("span", { class: "size" }, counted(body.split("\n").length, "line"))),
      h("div", { class: "body" }, textOf(body, pattern)));
  });
}
