// @ts-check
// Shows how a cluster is doing, and how one plugin is doing on it.

import { href } from "../address.js";
import { div, h, p, span } from "../dom.js";
import { age, compareNames, number } from "../format.js";
import { cellState, cellsIn, isHealthy, urgency } from "../health.js";
import { clusterLink, collapsed, pluginLink } from "./common.js";

/** @import { Cell, Cluster, Plugin, Status } from "../api.js" */

const CELLS_SHOWN = 6;

/** @param {Cluster} cluster */
export const clusterHealth = (cluster) => span(`health ${isHealthy(cluster) ? "good" : "bad"}`, cluster.reason);

/**
 * A cell's state in a few words, which leads to its keys.
 * @param {Plugin} plugin @param {Cluster} cluster @param {Cell} cell
 */
export function cellLink(plugin, cluster, cell) {
  // A standby watches the hub, but "ok" would claim that it has reconciled what it sees.
  const state = !cluster.held && cellState(cell) === "ok" ? "standby" : cellState(cell);
  const failing = cell.failing > 0 && `${number(cell.failing)} failing`;
  const queued = cell.queued > 0 && `${number(cell.queued)} queued · ${age(cell.oldestQueuedSeconds)}`;
  const label = { ok: "ok", standby: "standby", queued, failing, syncing: "syncing", unsynced: cell.sync }[state];
  const { versions } = cell;
  const updated =
    versions &&
    versions.new > 0 &&
    `${number(versions.new)} of ${number(versions.old + versions.new)} on ${plugin.rollout?.version}`;
  const notes = [[failing, queued].find((text) => text && text !== label), updated];
  const target = href({ plugin: plugin.name, cluster: cluster.name });
  const attributes = { class: "cell", href: target, "data-plugin": plugin.name, "data-state": state };
  return h("a", attributes, label, ...notes.map((note) => note && h("small", {}, note)));
}

/**
 * Lists a plugin's clusters or a cluster's plugins, with problems first. Returns null if there are none.
 * @param {Status} status @param {{plugin?: string, cluster?: string}} scope
 */
export function cellList(status, scope) {
  const cells = cellsIn(status, scope).sort(
    (a, b) =>
      urgency(b.cluster, [b.cell]) - urgency(a.cluster, [a.cell]) || compareNames(a.cluster.name, b.cluster.name),
  );
  const rows = cells.map(({ plugin, cluster, cell }) => {
    const name = span("name", scope.plugin ? clusterLink(cluster.name) : pluginLink(plugin.name));
    const why = cell.syncMessage && p("text muted", cell.syncMessage);
    const attributes = { class: "row", "data-key": `${plugin.name} ${cluster.name}` };
    return h("div", attributes, div("line", name, cellLink(plugin, cluster, cell)), why);
  });
  return rows.length > 0 ? div("card", collapsed("cells", CELLS_SHOWN, rows)) : null;
}
