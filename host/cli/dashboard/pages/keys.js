// @ts-check
// The pages that list keys: those of a cluster, of a plugin, of a plugin on a cluster, and of the whole host.

import { keysUrl } from "../api.js";
import { cellList, clusterHealth } from "../components/cells.js";
import { badge, clusterLink, facts, pluginLink, searchBox, section, toggle } from "../components/common.js";
import { keyRow } from "../components/key-list.js";
import { missingKeys } from "../components/missing-keys.js";
import { pluginNotices } from "../components/notices.js";
import { code, div, h, p, span } from "../dom.js";
import { count } from "../format.js";
import { cellsIn } from "../health.js";
import { OVERVIEW } from "./page.js";

/**
 * @import { Address } from "../address.js"
 * @import { Keys, Status } from "../api.js"
 * @import { Child } from "../dom.js"
 * @import { Page, PageData } from "./page.js"
 * @typedef {{heading: Child[], details: Child[]}} Summary What a page shows above its keys.
 */

/** @param {Address} address @returns {Page<Keys>} */
export function keysPage(address) {
  const { plugin, cluster } = address;
  return {
    title: [plugin, cluster].filter(Boolean).join(" on ") || "Keys",
    parents: [OVERVIEW],
    url: () => keysUrl(address),
    render(data) {
      const { heading, details } = summary(data.status, address);
      const missing = missingKeys(data.status, address);
      const list = keyList(address, data, missing !== null);
      return h("div", { id: "keys", class: "page" }, h("header", {}, ...heading), missing, ...details, list);
    },
  };
}

/** @param {Status} status @param {Address} address @returns {Summary} */
function summary(status, { plugin, cluster }) {
  if (plugin && cluster) {
    return { heading: [h("h1", {}, pluginLink(plugin), span("muted", " on "), clusterLink(cluster))], details: [] };
  }
  if (plugin) return pluginSummary(status, plugin);
  return cluster ? clusterSummary(status, cluster) : { heading: [h("h1", {}, "Keys")], details: [] };
}

/** @param {Status} status @param {string} name @returns {Summary} */
function clusterSummary(status, name) {
  const cluster = status.clusters.find((cluster) => cluster.name === name);
  const cells = cellList(status, { cluster: name });
  return {
    heading: [h("h1", {}, name), span("muted", "cluster"), cluster && clusterHealth(cluster)],
    details: [cells && section("plugins", "Plugins", cells), h("h2", {}, "Keys")],
  };
}

/** @param {Status} status @param {string} name @returns {Summary} */
function pluginSummary(status, name) {
  const plugin = status.plugins.find((plugin) => plugin.name === name);
  const cells = cellList(status, { plugin: name });
  const tenant = name.includes("/") && name.split("/")[0];
  const build =
    plugin &&
    facts([
      ["Tenant", tenant],
      ["Version", plugin.version],
      ["Digest", code(plugin.digest)],
    ]);
  return {
    heading: [h("h1", {}, name), span("muted", "plugin"), plugin?.paused && badge("warn", "paused")],
    details: [
      plugin && pluginNotices(status, plugin),
      build,
      cells && section("clusters", "Clusters", cells),
      h("h2", {}, "Keys"),
    ],
  };
}

/** @param {Address} address @param {PageData<Keys>} data @param {boolean} mayMissKeys */
function keyList(address, data, mayMissKeys) {
  const { total, keys } = data.answer ?? { total: 0, keys: [] };
  const shown = keys.length < total ? `First ${keys.length} of ${count(total, "key")}` : count(total, "key");
  const toolbar = div(
    "toolbar",
    searchBox("search", address.search, "Name, or KIND/NAME"),
    toggle("failing", address.failing, "Failing only"),
    h("span", { id: "key-count", class: "muted" }, total > 0 && shown),
  );
  const rows = keys.length > 0 ? keys.map((key) => keyRow(key, address)) : [emptyList(address, data, mayMissKeys)];
  return div("stack", toolbar, h("div", { id: "key-list", class: "card items" }, ...rows));
}

/** @param {Address} address @param {PageData<Keys>} data @param {boolean} mayMissKeys */
function emptyList(address, { status, isPending }, mayMissKeys) {
  if (isPending) return p("empty loading", "Loading…");
  const key = mayMissKeys ? "key that the host knows of" : "key";
  if (address.search.trim()) return p("empty", `No ${address.failing ? "failing " : ""}${key} matches the search.`);
  if (address.failing) return p("empty", `No ${key} is failing.`);
  if (mayMissKeys) return p("empty", "The host cannot tell which keys there are, for the reason above.");
  if (cellsIn(status, address).length === 0) return p("empty", "No kind is reconciled here.");
  return p("empty", "There are no keys: no object of the reconciled kinds is selected.");
}
