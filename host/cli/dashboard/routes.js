// @ts-check
// Chooses the page for an address.

import { keyPage } from "./pages/key.js";
import { keysPage } from "./pages/keys.js";
import { overviewPage } from "./pages/overview.js";
import { rolloutPage } from "./pages/rollout.js";

/**
 * @import { Address } from "./address.js"
 * @import { Page } from "./pages/page.js"
 */

/** @param {Address} address @returns {Page<any>} */
export function pageAt(address) {
  const { view, rollout, plugin, cluster, name, search, failing } = address;
  if (rollout) return rolloutPage(address);
  if (plugin && cluster && name) return keyPage(address);
  if (plugin || cluster) return keysPage(address);
  // `view` keeps the list at an address of its own when its filters are cleared.
  if (view === "keys" || search || failing) return keysPage(Object.assign(address, { view: "keys" }));
  return overviewPage(address);
}
