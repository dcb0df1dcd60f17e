// @ts-check
// Says why the host may not know all keys, so that "it could not look" never reads as "there are none".

import { href } from "../address.js";
import { HUB } from "../api.js";
import { h, link } from "../dom.js";
import { count } from "../format.js";
import { cellsIn, isHealthy, isStandby, isUnsynced } from "../health.js";
import { clusterLink, notice, pluginLink } from "./common.js";

/**
 * @import { Status } from "../api.js"
 * @import { Child } from "../dom.js"
 * @typedef {{plugin?: string, cluster?: string}} Scope
 */

/**
 * A notice for each reason why keys of a plugin, of a cluster or of the whole host may be missing.
 * Returns null if there is none.
 * @param {Status} status @param {Scope} scope
 */
export function missingKeys(status, scope) {
  const notices = [
    scope.cluster ? ofCluster(status, scope.cluster) : ofClusters(status),
    ofWatches(status, scope),
    ofShards(status, scope),
    ofPlugins(status, scope),
  ];
  return notices.some(Boolean) ? h("div", { id: "missing-keys", class: "notices" }, ...notices) : null;
}

/** @param {Status} status @param {Scope} scope @returns {Child} */
function ofPlugins({ plugins }, scope) {
  if (!scope.plugin) {
    const paused = plugins.filter((plugin) => plugin.paused);
    const links = paused.flatMap(({ name }, index) => [index > 0 && ", ", pluginLink(name)]);
    return paused.length > 0 && notice("plain", "The keys of paused plugins are not listed: ", ...links, ".");
  }
  const plugin = plugins.find(({ name }) => name === scope.plugin);
  if (!plugin) return notice("warn", `No plugin named ${scope.plugin} is loaded.`);
  return plugin.paused && notice("warn", `${plugin.name} is paused. It watches and reconciles nothing.`);
}

/** @param {Status} status @param {string} name @returns {Child} */
function ofCluster({ clusters }, name) {
  const cluster = clusters.find((cluster) => cluster.name === name);
  if (!cluster) return notice("warn", `The host knows no cluster named ${name}.`);
  const state = cluster.ready ? "has a problem" : "is not ready";
  const heading = h("b", {}, clusterLink(name), ` ${state} (${cluster.reason})`);
  return !isHealthy(cluster) && notice("bad", heading, cluster.message && `: ${cluster.message}`);
}

/** @param {Status} status @returns {Child} */
function ofClusters({ clusters }) {
  const down = clusters.filter((cluster) => !cluster.ready).length;
  const which = link(
    href({ problems: "true" }),
    `${count(down, "cluster")} that ${down === 1 ? "is" : "are"} not ready`,
  );
  return down > 0 && notice("warn", "The host cannot look for keys on ", which, ".");
}

/** @param {Status} status @param {Scope} scope @returns {Child} */
function ofShards(status, scope) {
  const { shards, clusters } = status;
  if (isStandby(status)) return notice("plain", "This replica is a standby. Ask one that holds a shard.");
  if (!shards || shards.held.length === shards.count || scope.cluster === HUB) return null;
  if (!scope.cluster) return notice("plain", "This replica knows nothing of the keys on other replicas' members.");
  const isElsewhere = clusters.some(({ name, held }) => name === scope.cluster && !held);
  return (
    isElsewhere && notice("plain", `${scope.cluster} is in the shard of another replica. Ask that one for its keys.`)
  );
}

/** @param {Status} status @param {Scope} scope @returns {Child} */
function ofWatches(status, scope) {
  const cells = cellsIn(status, scope).filter(({ cell }) => cell.sync !== "Synced");
  if (scope.plugin && scope.cluster && cells.length > 0) {
    const [{ cell }] = cells;
    if (!isUnsynced(cell)) return notice("busy", "The plugin's watches on this cluster are still syncing.");
    return notice("warn", h("b", {}, `Not synced (${cell.sync})`), cell.syncMessage && `: ${cell.syncMessage}`);
  }
  // A cluster that is down has its own notice.
  const others = cells.filter(({ cluster }) => cluster.ready);
  if (others.length === 0) return null;
  const [{ plugin, cluster }] = others;
  const first = link(href({ plugin: plugin.name, cluster: cluster.name }), `${plugin.name} on ${cluster.name}`);
  return notice(
    "warn",
    "Keys may be missing. Not synced: ",
    first,
    others.length > 1 && ` and ${others.length - 1} more`,
    ".",
  );
}
