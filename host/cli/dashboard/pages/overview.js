// @ts-check
// The first page: totals, notices, and every plugin on every cluster. Its filter also finds objects.

import { href } from "../address.js";
import { keysUrl } from "../api.js";
import { searchBox, toggle } from "../components/common.js";
import { figures } from "../components/figures.js";
import { keyRow } from "../components/key-list.js";
import { matrix, select } from "../components/matrix.js";
import { missingKeys } from "../components/missing-keys.js";
import { hostNotices } from "../components/notices.js";
import { div, h, link, p, span } from "../dom.js";
import { count } from "../format.js";

/**
 * @import { Address } from "../address.js"
 * @import { Keys } from "../api.js"
 * @import { Page, PageData } from "./page.js"
 */

const KEYS_SHOWN = 5;

/** @param {Address} address @returns {Page<Keys>} */
export function overviewPage(address) {
  return {
    title: "Overview",
    parents: [],
    url: () => (address.filter.trim() ? keysUrl({ search: address.filter }) : null),
    render: (data) => overview(address, data),
  };
}

/** @param {Address} address @param {PageData<Keys>} data */
function overview(address, { status, answer, isPending }) {
  const search = address.filter.trim();
  const selection = select(status, address);
  const hasRows = selection.rows.length > 0;
  const hasKeys = answer !== undefined && answer.total > 0;
  const toolbar = div(
    "toolbar",
    searchBox("filter", address.filter, "Find a cluster, plugin or object"),
    toggle("problems", address.problems, "Problems only"),
    link(href({ view: "keys" }), "All keys"),
    span("muted", `${selection.rows.length} of ${count(status.clusters.length, "cluster")}`),
  );
  const noPlugins = "No plugin is loaded. Drop a .wasm file into the plugin directory, or apply a Plugin.";
  return h(
    "div",
    { id: "overview" },
    figures(status),
    hostNotices(status),
    status.plugins.length === 0 && p("empty card", noPlugins),
    toolbar,
    hasKeys && foundKeys(search, answer),
    hasRows && matrix(selection),
    !hasRows && !hasKeys && emptyResult(address, isPending),
    !hasRows && search && missingKeys(status, {}),
  );
}

/** @param {string} search @param {Keys} found */
function foundKeys(search, { total, keys }) {
  const rows = keys.slice(0, KEYS_SHOWN).map((key) => keyRow(key));
  const all = total > rows.length && p("row", link(href({ view: "keys", search }), `All ${count(total, "key")}`));
  return h("section", { id: "found-keys", class: "card items", "aria-label": "Matching keys" }, ...rows, all);
}

/** @param {Address} address @param {boolean} isPending */
function emptyResult({ filter, problems }, isPending) {
  if (isPending) return p("empty card loading", "Searching…");
  if (!filter.trim()) return p("empty card", "Every cluster is ready, and no key or watch fails.");
  return p("empty card", problems ? "No problem matches." : "No cluster, plugin or key matches.");
}
