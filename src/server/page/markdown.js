// Markdown as elements. Only marked's lexer is used, so a model's text is never parsed as HTML.

import { make } from "./dom.js";

/**
 * Each type of token has only some of these.
 * @typedef {object} Token
 * @property {string} type
 * @property {string} raw
 * @property {string} text
 * @property {Token[]} tokens
 * @property {Token[]} items
 * @property {Token[]} header
 * @property {Token[][]} rows
 * @property {(string | null)[]} align
 * @property {string} href
 * @property {number} depth
 * @property {number} start
 * @property {boolean} ordered
 * @property {boolean} task
 * @property {boolean} checked
 */

/** @type {{lexer: (text: string, options: object) => Token[]}} */
const marked = Reflect.get(window, "marked");

const entities = new Map(Object.entries({
  amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0",
}));

/**
 * The lexer leaves inline text escaped for HTML.
 * @param {string} text
 */
function unescaped(text) {
  return text.replace(/&(?:#(\d+|x[\da-f]+)|(\w+));/gi, (whole, number, name) => {
    const code = Number(`0${number}`);
    return code > 0 && code <= 0x10ffff ? String.fromCodePoint(code) : entities.get(name) || whole;
  });
}

/**
 * Just the label, unless the address is one for the web or for mail.
 * @param {string} address
 * @param {(Node | string)[]} label
 */
function link(address, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return make("span", {}, label);
  const href = unescaped(address);
  return make("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}

/** @param {Token} token */
function table({ header, rows, align }) {
  /** @type {(tag: "th" | "td", cells: Token[]) => HTMLElement} */
  const row = (tag, cells) => make("tr", {}, cells.map((cell, column) => {
    const element = make(tag, {}, cell.tokens.map(nodeOf));
    element.style.textAlign = align[column] || "";
    return element;
  }));
  return make("table", {}, [
    make("thead", {}, [row("th", header)]),
    make("tbody", {}, rows.map((cells) => row("td", cells))),
  ]);
}

/** The page itself has the first two levels. */
const headings = /** @type {const} */ (["h3", "h4", "h5", "h6"]);

/**
 * @param {Token} token
 * @returns {Node | string}
 */
function nodeOf(token) {
  const inner = () => token.tokens.map(nodeOf);
  switch (token.type) {
    case "space":
      return "";
    case "br":
    case "hr":
      return make(token.type);
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return make(token.type, {}, inner());
    case "paragraph":
      return make("p", { dir: "auto" }, inner());
    case "heading":
      return make(headings[Math.min(token.depth, headings.length) - 1], { dir: "auto" }, inner());
    case "code":
      return make("pre", {}, [make("code", {}, [token.text])]);
    case "codespan":
      return make("code", {}, [unescaped(token.text)]);
    case "list":
      return token.ordered
        ? make("ol", { start: token.start }, token.items.map(nodeOf))
        : make("ul", {}, token.items.map(nodeOf));
    case "list_item":
      return make("li", token.task ? { className: token.checked ? "done" : "to-do" } : {}, inner());
    case "table":
      return table(token);
    case "link":
      return link(token.href, inner());
    case "image": // To fetch it would tell its host whatever the model put in the address.
      return link(token.href, [unescaped(token.text) || token.href]);
    case "text":
    case "escape":
      return token.tokens ? make("div", {}, inner()) : unescaped(token.text);
    default: // HTML, above all.
      return make("span", { className: "literal" }, [token.raw]);
  }
}

/**
 * Blocks that have not changed stay in place, and so does a selection in them.
 * @param {HTMLElement} target
 * @param {string} text
 */
export function showMarkdown(target, text) {
  const fresh = make("div");
  try {
    fresh.append(...marked.lexer(text, { gfm: true, breaks: true }).map(nodeOf));
  } catch { // Nested too deeply for the stack.
    fresh.append(make("p", { className: "literal" }, [text]));
  }
  const before = [...target.childNodes];
  const after = [...fresh.childNodes];
  after.forEach((node, index) => {
    if (index >= before.length) target.append(node);
    else if (!before[index].isEqualNode(node)) before[index].replaceWith(node);
  });
  for (const node of before.slice(after.length)) node.remove();
}
