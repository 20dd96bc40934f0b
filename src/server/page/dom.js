// Finding and making elements. Strings only ever become text: nothing here parses HTML.

/**
 * @template {Element} T
 * @param {ParentNode} root
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(root, selector, type) {
  const found = root.querySelector(selector);
  if (found instanceof type) return found;
  throw new Error(`The page has no ${selector}.`);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties = {}, children = []) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children) element.append(child);
  return element;
}

/**
 * Flips an attribute that is "true" or "false", and returns what it has become.
 * @param {Element} element
 * @param {string} name
 */
export function flip(element, name) {
  const value = element.getAttribute(name) !== "true";
  element.setAttribute(name, String(value));
  return value;
}
