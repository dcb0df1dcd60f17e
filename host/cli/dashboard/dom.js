// @ts-check
// Describes elements, and makes the document match a description.
//
// Only what differs is changed, so a poll leaves scrolling, focus, selection and open <details> alone. A string only
// ever becomes a text node, so nothing from a cluster or a plugin can become markup.

/**
 * @typedef {Record<string, string | boolean | undefined | ((event: Event) => void)>} Attributes
 *   A function is an event handler, under a name such as `onclick`. False and undefined leave the attribute out.
 * @typedef {{tag: string, attributes: Attributes, children: Child[]}} Spec
 * @typedef {Spec | string | false | null | undefined} Child
 */

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => Spec} */
export const h = (tag, attributes, ...children) => ({ tag, attributes, children });
/** @type {(className: string, ...children: Child[]) => Spec} */
export const span = (className, ...children) => h("span", { class: className || undefined }, ...children);
/** @type {(className: string, ...children: Child[]) => Spec} */
export const p = (className, ...children) => h("p", { class: className || undefined }, ...children);
/** @type {(className: string, ...children: Child[]) => Spec} */
export const div = (className, ...children) => h("div", { class: className || undefined }, ...children);
/** @type {(href: string, ...children: Child[]) => Spec} */
export const link = (href, ...children) => h("a", { href }, ...children);
/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** An element of index.html. @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** Sets the content of an element of index.html. @type {(id: string, ...children: Child[]) => void} */
export const fill = (id, ...children) => patch(byId(id), children);

/** What each node was last made from. @type {WeakMap<Node, {key: string, attributes: Attributes}>} */
const rendered = new WeakMap();

/** Children are matched by `data-key` or `id`, or else by position. @param {Node} parent @param {Child[]} children */
function patch(parent, children) {
  const stale = new Map();
  for (const node of parent.childNodes) stale.set(rendered.get(node)?.key ?? node, node);
  const used = new Set();
  const nodes = children.flatMap((child, index) => {
    if (!child) return [];
    let key = `${index}`;
    if (typeof child !== "string") key = `${child.tag} ${child.attributes["data-key"] ?? child.attributes.id ?? index}`;
    if (used.has(key)) key += ` ${index}`;
    used.add(key);
    const node = update(stale.get(key), key, child);
    stale.delete(key);
    return [node];
  });
  for (const node of stale.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // Moving a node drops its focus and selection, so its siblings move around it instead.
    if (node === next || (node.parentNode && isInUse(node))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node | undefined} existing @param {string} key @param {Spec | string} spec @returns {Node} */
function update(existing, key, spec) {
  if (typeof spec === "string") {
    const text = existing ?? document.createTextNode(spec);
    if (text.nodeValue !== spec) text.nodeValue = spec;
    if (!existing) rendered.set(text, { key, attributes: {} });
    return text;
  }
  const element = /** @type {Element} */ (existing ?? document.createElement(spec.tag));
  const before = rendered.get(element)?.attributes ?? {};
  for (const name in { ...before, ...spec.attributes }) {
    const value = spec.attributes[name];
    if (value === before[name]) continue;
    if (name.startsWith("on")) Reflect.set(element, name, value);
    else if (typeof value === "string") element.setAttribute(name, value);
    else element.toggleAttribute(name, Boolean(value));
  }
  rendered.set(element, { key, attributes: spec.attributes });
  patch(element, spec.children);
  return element;
}

/** @param {Node} node */
const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);
