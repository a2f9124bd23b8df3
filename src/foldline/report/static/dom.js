// Building the page. Strings only ever become text nodes.

const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

/** Control characters and the marks that reorder text are spelled out. */
function plain(text) {
  return text.replaceAll("\r\n", "\n").replace(CONTROLS, (character) => {
    const code = character.charCodeAt(0);
    return code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

function fill(node, ...children) {
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) content.append(child);
    else if (typeof child === "string") content.append(plain(child));
  }
  node.replaceChildren(content);
  return node;
}

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const link = (label, onclick) => h("button", { type: "button", class: "link", onclick }, label);
const badge = (label, tone = "") => h("span", { class: `badge ${tone}` }, label);
const swatch = (kind) => h("i", { class: `swatch ${kind}` });

const whole = (number) => Math.round(number).toLocaleString("en-US");
const percent = (share) => `${Math.round(share * 100)}%`;
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const dollars = (amount) => `$${amount.toFixed(amount >= 0.1 || !amount ? 2 : 4)}`;
const when = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const clamp = (number, least, most) => Math.max(least, Math.min(most, number));
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const short = (number) => COMPACT.format(number).replace("K", "k");

/** `text`, with its first matches of `pattern` marked. */
function marked(text, pattern) {
  const nodes = [];
  let end = 0;
  for (const match of pattern ? text.matchAll(new RegExp(pattern, "giu")) : []) {
    nodes.push(text.slice(end, match.index), h("mark", {}, match[0]));
    end = match.index + match[0].length;
    if (nodes.length > 1000) break;
  }
  return [...nodes, text.slice(end)];
}
