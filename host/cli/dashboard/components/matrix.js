// @ts-check
// The overview's table, with a row for each cluster and a column for each plugin.

import { href } from "../address.js";
import { HUB } from "../api.js";
import { code, div, h, link, p, span } from "../dom.js";
import { compareNames, shortBuild } from "../format.js";
import { hasProblem, isHealthy, urgency } from "../health.js";
import { cellLink, clusterHealth } from "./cells.js";
import { badge, clusterLink, pluginLink } from "./common.js";
import { phaseBadge } from "./rollout-phase.js";

/**
 * @import { Cell, Cluster, Plugin, Status } from "../api.js"
 * @typedef {{plugin: Plugin, cells: Map<string, Cell>}} Column
 * @typedef {{rows: Cluster[], columns: Column[]}} Selection
 */

/**
 * Chooses and orders the rows and columns. Each word of the filter narrows the rows if it matches a cluster, or else
 * the columns.
 * @param {Status} status @param {{filter: string, problems: string}} options @returns {Selection}
 */
export function select(status, { filter, problems }) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  /** @type {(item: {name: string}, words: string[]) => boolean} */
  const matches = (item, words) => words.every((word) => item.name.toLowerCase().includes(word));
  const rowWords = words.filter((word) => status.clusters.some((cluster) => matches(cluster, [word])));
  const columnWords = words.filter((word) => !rowWords.includes(word));
  const columns = status.plugins
    .filter((plugin) => matches(plugin, columnWords))
    .map((plugin) => ({ plugin, cells: new Map(plugin.clusters.map((cell) => [cell.cluster, cell])) }));
  if (columnWords.length > 0 && columns.length === 0) return { rows: [], columns };

  /** @param {Cluster} cluster */
  const cellsOf = (cluster) => columns.flatMap(({ cells }) => cells.get(cluster.name) ?? []);
  const rows = status.clusters
    .filter((cluster) => matches(cluster, rowWords))
    .map((cluster) => ({ cluster, isHub: Number(cluster.name === HUB), rank: urgency(cluster, cellsOf(cluster)) }))
    .filter(({ rank }) => !problems || rank > 0)
    .sort((a, b) => b.isHub - a.isHub || b.rank - a.rank || compareNames(a.cluster.name, b.cluster.name))
    .map(({ cluster }) => cluster);
  /** @param {Column} column */
  const isTroubled = ({ plugin, cells }) =>
    (plugin.rollout?.phase === "RolledBack" && plugin.rollout.reason !== "Undone") ||
    rows.some((cluster) => hasProblem(cells.get(cluster.name)));
  return { rows, columns: problems ? columns.filter(isTroubled) : columns };
}

/** @param {Selection} selection */
export function matrix({ rows, columns }) {
  const head = h("tr", {}, h("th", { scope: "col" }, "Cluster"), ...columns.map(pluginHeading));
  const body = rows.map((cluster) => clusterRow(cluster, columns));
  const attributes = { id: "matrix", "aria-label": "State of each plugin on each cluster" };
  return div("card scroller", h("table", attributes, h("thead", {}, head), h("tbody", {}, ...body)));
}

/** @param {Column} column */
function pluginHeading({ plugin }) {
  const { name, paused, rollout } = plugin;
  const phase = rollout && rollout.phase !== "Complete" && link(href({ rollout: name }), phaseBadge(rollout));
  const line = div("line", span("name", pluginLink(name)), paused && badge("warn", "paused"), phase);
  return h("th", { scope: "col", "data-key": name, "data-plugin": name }, line, code(shortBuild(plugin)));
}

/** @param {Cluster} cluster @param {Column[]} columns */
function clusterRow(cluster, columns) {
  const { name, held, message } = cluster;
  const heading = h(
    "th",
    { scope: "row" },
    div("line", span("name", clusterLink(name)), clusterHealth(cluster)),
    !isHealthy(cluster) && p("excerpt muted", message),
  );
  const attributes = { "data-key": name, "data-cluster": name };
  if (!held && name !== HUB && columns.length > 0) {
    return h(
      "tr",
      attributes,
      heading,
      h("td", { class: "muted", colspan: `${columns.length}` }, "On another replica"),
    );
  }
  const cells = columns.map(({ plugin, cells }) => {
    const cell = cells.get(name);
    return h("td", { "data-key": plugin.name }, cell && cellLink(plugin, cluster, cell));
  });
  return h("tr", attributes, heading, ...cells);
}
