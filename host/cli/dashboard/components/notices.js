// @ts-check
// What needs attention and has no place in the matrix: rollouts, errors, refusals, warnings and loads.

import { href, keyHref } from "../address.js";
import { code, h, link, span } from "../dom.js";
import { age, fullName } from "../format.js";
import { cellsIn } from "../health.js";
import { badge, collapsed, pluginLink } from "./common.js";
import { phaseBadge, phaseTone } from "./rollout-phase.js";

/**
 * @import { Loading, Plugin, Refusal, Status, Warning } from "../api.js"
 * @import { Child, Spec } from "../dom.js"
 * @import { Tone } from "./common.js"
 */

/** How many notices of one sort are shown unasked. */
const SHOWN = 3;

/** @param {Status} status */
export function hostNotices(status) {
  const unfinished = status.plugins.filter(
    ({ rollout }) => rollout?.phase !== "Complete" && rollout?.reason !== "Undone",
  );
  /** @param {Plugin} plugin */
  const isRolledBack = ({ rollout }) => Number(rollout?.phase === "RolledBack");
  unfinished.sort((a, b) => isRolledBack(b) - isRolledBack(a));
  return groups({
    rollouts: unfinished.flatMap(rolloutNotice),
    "last-errors": lastErrors(status),
    refused: status.refused.map(refusalNotice),
    warnings: status.warnings.map(warningNotice),
    loading: status.loading.map(loadingNotice),
  });
}

/** The notices that are about one plugin. @param {Status} status @param {Plugin} plugin */
export function pluginNotices(status, plugin) {
  return groups({
    rollouts: rolloutNotice(plugin),
    refused: status.refused
      .filter(({ stillRunning }) => stillRunning?.startsWith(`${plugin.name} `))
      .map(refusalNotice),
    warnings: status.warnings.filter((warning) => warning.plugin === plugin.name).map(warningNotice),
  });
}

/** @param {Record<string, Spec[]>} noticesById */
function groups(noticesById) {
  const lists = Object.entries(noticesById).map(([id, items]) => items.length > 0 && collapsed(id, SHOWN, items));
  return lists.some(Boolean) && h("section", { id: "notices", class: "card", "aria-label": "Notices" }, ...lists);
}

/** @type {(tone: Tone, key: string, ...children: Child[]) => Spec} */
const row = (tone, key, ...children) => h("p", { class: `row line ${tone}`, "data-key": key }, ...children);

/** None for a plugin without a rollout. @param {Plugin} plugin */
function rolloutNotice({ name, rollout }) {
  if (!rollout) return [];
  const title = link(href({ rollout: name }), `Rollout of ${name} ${rollout.version}`);
  const step = span("muted", `step ${rollout.step} of ${rollout.steps.length}`);
  return [row(phaseTone(rollout), name, phaseBadge(rollout), title, step, span("text", rollout.message))];
}

/**
 * The latest error of each cell. Those on clusters that are ready come first, since no outage explains them.
 * @param {Status} status
 */
function lastErrors(status) {
  const cells = cellsIn(status, {}).sort((a, b) => Number(b.cluster.ready) - Number(a.cluster.ready));
  return cells.flatMap(({ plugin, cluster, cell: { lastError } }) => {
    if (!lastError) return [];
    const key = link(keyHref({ ...lastError, plugin: plugin.name, cluster: cluster.name }), fullName(lastError));
    const where = span("muted", `on ${cluster.name} by ${plugin.name}`);
    const message = span("text excerpt", lastError.message);
    return [row("bad", `${plugin.name} ${cluster.name}`, badge("bad", "failing"), key, where, message)];
  });
}

/** @param {Refusal} refusal */
function refusalNotice({ kind, file, error, stillRunning }) {
  const fallback = stillRunning && badge("plain", `${stillRunning} still runs`);
  return row("bad", file, badge("bad", `refused ${kind}`), code(file), span("text", error), fallback);
}

/** @param {Warning} warning */
const warningNotice = ({ plugin, message }) =>
  row("warn", `${plugin} ${message}`, badge("warn", "warning"), plugin && pluginLink(plugin), span("text", message));

/** @param {Loading} loading */
const loadingNotice = ({ file, stage, seconds }) =>
  row("busy", file, badge("busy", "loading"), code(file), span("muted", `${stage} · ${age(seconds)}`));
