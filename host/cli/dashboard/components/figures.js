// @ts-check
// The totals at the top of the overview. One that counts problems leads to them.

import { href } from "../address.js";
import { h, span } from "../dom.js";
import { age, number } from "../format.js";
import { isHealthy, isUnsynced } from "../health.js";

/** @import { Status } from "../api.js" */

/** @param {Status} status */
export function figures({ clusters, plugins, shards }) {
  const cells = plugins.flatMap((plugin) => plugin.clusters);
  const ready = clusters.filter((cluster) => cluster.ready).length;
  const paused = plugins.filter((plugin) => plugin.paused).length;
  const queued = cells.reduce((sum, cell) => sum + cell.queued, 0);
  const oldest = cells.reduce((most, cell) => Math.max(most, cell.oldestQueuedSeconds), 0);
  const failing = cells.reduce((sum, cell) => sum + cell.failing, 0);
  const unsynced = cells.filter(isUnsynced).length;
  const problems = href({ problems: "true" });
  return h(
    "div",
    { id: "figures" },
    figure("Clusters ready", ready, `of ${number(clusters.length)}`, !clusters.every(isHealthy) && problems),
    figure("Plugins", plugins.length, paused > 0 && `(${paused} paused)`),
    figure("Keys queued", queued, queued > 0 && `oldest ${age(oldest)}`),
    figure("Keys failing", failing, false, failing > 0 && href({ view: "keys", failing: "true" })),
    figure("Not synced", unsynced, false, unsynced > 0 && problems),
    shards && figure("Shards held", shards.held.length, `of ${shards.count}: ${shards.held.join(", ") || "standby"}`),
  );
}

/**
 * @param {string} label @param {number} value @param {string | false} note
 * @param {string | false} [problems] The address of the problems, if there are any.
 */
function figure(label, value, note, problems) {
  const attributes = { class: "figure card", href: problems, "data-figure": label };
  return h(problems ? "a" : "div", attributes, span("label", label), h("b", {}, number(value)), note && ` ${note}`);
}
