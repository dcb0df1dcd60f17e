// @ts-check
// Judges what the status says of clusters and cells. A cell is one plugin on one cluster.

/** @import { Cell, Cluster, Status } from "./api.js" */

/** Being ready is not enough: a member whose account has no rights is ready too. @param {Cluster} cluster */
export const isHealthy = (cluster) => cluster.ready && cluster.reason === "Connected";

/** Whether a watch of the cell fails. One that is still syncing does not. @param {Cell} cell */
export const isUnsynced = (cell) => cell.sync !== "Synced" && cell.sync !== "Syncing";

/** @param {Cell | undefined} cell */
export const hasProblem = (cell) => cell !== undefined && (cell.failing > 0 || isUnsynced(cell));

/** @param {Cell} cell */
export function cellState(cell) {
  if (isUnsynced(cell)) return "unsynced";
  if (cell.failing > 0) return "failing";
  if (cell.sync === "Syncing") return "syncing";
  return cell.queued > 0 ? "queued" : "ok";
}

/**
 * Ranks a cluster with some of its cells: the higher, the sooner it is listed, and 0 has no problem.
 *
 * Clusters that are down come after other problems. There can be dozens, and they would bury one failing key.
 * @param {Cluster} cluster @param {Cell[]} cells
 */
export function urgency(cluster, cells) {
  if (cells.some((cell) => cell.failing > 0)) return cluster.ready ? 4 : 2;
  if (!isHealthy(cluster)) return 1;
  return cells.some(isUnsynced) ? 3 : 0;
}

/** Whether the host is a replica that holds no shard. @param {Status} status */
export const isStandby = (status) => status.shards?.held.length === 0;

/**
 * The cells of one plugin, of one cluster, or of both. A name that is empty or absent matches all.
 * @param {Status} status @param {{plugin?: string, cluster?: string}} scope
 */
export function cellsIn(status, scope) {
  const clusters = new Map(status.clusters.map((cluster) => [cluster.name, cluster]));
  const plugins = status.plugins.filter(({ name }) => !scope.plugin || name === scope.plugin);
  return plugins.flatMap((plugin) =>
    plugin.clusters.flatMap((cell) => {
      const cluster = clusters.get(cell.cluster);
      return cluster && (!scope.cluster || cluster.name === scope.cluster) ? [{ plugin, cluster, cell }] : [];
    }),
  );
}
