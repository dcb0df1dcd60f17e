// @ts-check
// The address after `#`, which names the page and holds its filters, so that any view can be reloaded or sent.

import { queryString } from "./api.js";

/** @import { KeyRef } from "./api.js" */

/** The fields that name a page. */
const PAGE_FIELDS = /** @type {const} */ ([
  "view",
  "rollout",
  "plugin",
  "cluster",
  "kind",
  "namespace",
  "name",
  "controller",
]);
/** The fields that choose what a page shows. */
const OPTION_FIELDS = /** @type {const} */ (["filter", "problems", "search", "failing", "reconcile", "at"]);

/**
 * A field that is absent is empty.
 * @typedef {Record<(typeof PAGE_FIELDS | typeof OPTION_FIELDS)[number], string>} Address
 */

/** @param {string} hash @returns {Address} */
export function parseAddress(hash) {
  const query = new URLSearchParams(hash.slice(1));
  const fields = [...PAGE_FIELDS, ...OPTION_FIELDS].map((name) => [name, query.get(name) ?? ""]);
  return Object.fromEntries(fields);
}

/** @param {Partial<Address>} address */
export const href = (address) => `#${queryString(address)}`;

/** The address of a page without its options. @param {Partial<Address>} address */
export const pageHref = (address) => href(Object.fromEntries(PAGE_FIELDS.map((name) => [name, address[name]])));

/** The address of a key's page. @param {KeyRef} key */
export const keyHref = ({ plugin, cluster, kind, namespace, name, controller }) =>
  href({ plugin, cluster, kind, namespace, name, controller: controller ?? "" });

/**
 * Changes options of the page that is shown. It adds nothing to the browser's history, so Back leaves the page.
 * @param {Address} address The page's address, which is changed in place.
 * @param {Partial<Address>} options
 */
export function setOptions(address, options) {
  history.replaceState(null, "", href(Object.assign(address, options)));
}
