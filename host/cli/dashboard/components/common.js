// @ts-check
// Small parts that several pages use.

import { href } from "../address.js";
import { div, h, link, p, span } from "../dom.js";
import { localTime, number } from "../format.js";

/**
 * @import { Failure } from "../api.js"
 * @import { Child, Spec } from "../dom.js"
 * @typedef {"good" | "busy" | "warn" | "bad" | "plain"} Tone
 */

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => span(`badge ${tone}`, text);
/** @type {(tone: Tone, ...children: Child[]) => Spec} */
export const notice = (tone, ...children) => p(`notice text ${tone}`, ...children);
/** @param {string} at */
export const time = (at) => h("time", { datetime: at }, localTime(at));
/** @param {string} cluster */
export const clusterLink = (cluster) => link(href({ cluster }), cluster);
/** @param {string} plugin */
export const pluginLink = (plugin) => link(href({ plugin }), plugin);

/** @param {Failure} failure */
export const failureText = ({ outcome, at, message }) =>
  p("failure", span("text", message), span("muted", `${outcome} · `, time(at)));

/** A part of a page under a heading. @type {(id: string, heading: string, ...children: Child[]) => Spec} */
export const section = (id, heading, ...children) => h("section", { id }, h("h2", {}, heading), ...children);

/** Names with their values. A row without a value is left out. @param {[string, Child][]} rows */
export function facts(rows) {
  const items = rows.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [null, null]));
  return h("dl", { class: "facts card" }, ...items);
}

/**
 * Shows the first items of a list, and the rest on request, so that a long one does not bury what follows it.
 * @param {string} id @param {number} limit @param {Spec[]} items
 */
export function collapsed(id, limit, items) {
  const rest = items.slice(limit);
  const summary = h("summary", {}, `${number(rest.length)} more`);
  const more = rest.length > 0 && h("details", { id: `${id}-more`, class: "more" }, summary, div("items", ...rest));
  return h("div", { id, class: "items" }, ...items.slice(0, limit), more);
}

/**
 * A search box for the option `name` of the address.
 * @param {string} name @param {string} value @param {string} label
 */
export function searchBox(name, value, label) {
  const asTyped = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return h("input", { id: name, name, type: "search", value, placeholder: label, "aria-label": label, ...asTyped });
}

/** A switch for the option `name` of the address. @param {string} name @param {string} value @param {string} label */
export const toggle = (name, value, label) =>
  h("label", {}, h("input", { id: name, name, type: "checkbox", checked: Boolean(value) }), label);
