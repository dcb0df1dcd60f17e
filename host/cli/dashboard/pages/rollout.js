// @ts-check
// The page of a plugin's rollout: its steps, each cluster's version, shadow differences, and a rollback's reason.

import { href, keyHref } from "../address.js";
import { badge, clusterLink, collapsed, facts, notice, pluginLink, section, time } from "../components/common.js";
import { phaseBadge, phaseTone } from "../components/rollout-phase.js";
import { code, div, h, link, p, span } from "../dom.js";
import { compareNames, count, fullName, number } from "../format.js";
import { cellsIn } from "../health.js";
import { OVERVIEW } from "./page.js";

/**
 * @import { Address } from "../address.js"
 * @import { Cell, Plugin, Release, Rollout, RolloutKey, Status } from "../api.js"
 * @import { Child } from "../dom.js"
 * @import { Page } from "./page.js"
 */

const CLUSTERS_SHOWN = 20;
const STEP_TONES = /** @type {const} */ ({
  done: "good",
  current: "busy",
  stopped: "bad",
  pending: "plain",
  cancelled: "plain",
});

/** @param {Address} address @returns {Page<void>} */
export function rolloutPage({ rollout: name }) {
  return {
    title: "Rollout",
    parents: [OVERVIEW, { label: name, address: { plugin: name } }],
    url: () => null,
    render({ status }) {
      const plugin = status.plugins.find((plugin) => plugin.name === name);
      const rollout = plugin?.rollout;
      const header = h("header", {}, h("h1", {}, "Rollout of ", pluginLink(name)), rollout && phaseBadge(rollout));
      const none = plugin ? `${name} has no rollout. It runs ${plugin.version}.` : `No plugin named ${name} is loaded.`;
      const body = rollout ? details(status, plugin, rollout) : [p("empty card", none)];
      return h("div", { id: "rollout", class: "page", "data-phase": rollout?.phase }, header, ...body);
    },
  };
}

/** @param {Status} status @param {Plugin} plugin @param {Rollout} rollout */
function details(status, plugin, rollout) {
  const { reason, message, evidence, tolerate } = rollout;
  const why = notice(phaseTone(rollout), h("b", {}, `${reason}: `), message);
  const evidenceRows = evidence.map((item) => keyItem(plugin, item, p("text failure", item.message)));
  return [
    h("div", { id: "rollout-reason", "data-reason": reason }, why),
    plugin.paused && notice("warn", `${plugin.name} is paused. Neither version reconciles anything.`),
    evidence.length > 0 && section("evidence", "Evidence", div("card items", ...evidenceRows)),
    facts([
      ["From", release(rollout.from)],
      ["To", release(rollout)],
      ["Started", rollout.startedAt && time(rollout.startedAt)],
      [
        "New failures",
        tally("new-failures", rollout.newFailures, tolerate.newFailures, rollout.reason === "NewFailures"),
      ],
      ["Writes", tally("writes", rollout.writes, tolerate.writes, rollout.reason === "TooManyWrites")],
      ["Deletes", tally("deletes", rollout.deletes, tolerate.deletes, rollout.reason === "TooManyDeletes")],
    ]),
    section(
      "steps",
      "Steps",
      h("ol", { class: "card items" }, ...rollout.steps.map((_, index) => step(rollout, index + 1))),
    ),
    differences(plugin, rollout),
    versions(status, plugin, rollout),
  ];
}

/** @param {Release} release */
const release = ({ version, image, digest }) =>
  div("line", h("b", {}, version), code(image), span("muted", code(digest)));

/**
 * A count against what the rollout tolerates.
 * @param {string} id @param {number} counted @param {number | null} limit @param {boolean} isExceeded
 */
function tally(id, counted, limit, isExceeded) {
  if (limit === null)
    return h("span", { id, class: "muted" }, counted > 0 ? `${number(counted)} counted, with no limit` : "No limit");
  return h("span", { id }, `${number(counted)} (${number(limit)} tolerated) `, isExceeded && badge("bad", "too many"));
}

/** @param {Rollout} rollout @param {number} position From 1. */
function stepState({ phase, step }, position) {
  if (phase === "Complete" || position < step) return "done";
  if (phase === "RolledBack") return position === step ? "stopped" : "cancelled";
  return position === step ? "current" : "pending";
}

/** @param {Rollout} rollout @param {number} position From 1. */
function step(rollout, position) {
  const { description, hold } = rollout.steps[position - 1];
  const { keys, holdsUntil } = rollout;
  const state = stepState(rollout, position);
  const isCurrent = state === "current";
  const line = div(
    "line",
    span("muted", `${position}.`),
    span("name", description),
    hold && span("muted", `hold ${hold}`),
    badge(STEP_TONES[state], state),
  );
  const progress =
    isCurrent &&
    p(
      "line muted",
      keys.selected > 0 && h("progress", { max: `${keys.selected}`, value: `${keys.done}`, "aria-label": "Keys done" }),
      keys.selected > 0 && span("", `${number(keys.done)} of ${count(keys.selected, "key")} done`),
      holdsUntil && span("", "holds until ", time(holdsUntil)),
    );
  const attributes = { "data-step": `${position}`, "data-status": state, "aria-current": isCurrent && "step" };
  return h("li", { class: "row", ...attributes }, line, progress);
}

/** @param {Plugin} plugin @param {Rollout} rollout */
function differences(plugin, { differing, differences }) {
  if (differing === 0) return null;
  const rows = differences.map((item) => keyItem(plugin, item, h("pre", {}, item.details.join("\n"))));
  const part = rows.length < differing ? ` These are the first ${rows.length}.` : "";
  const total = p("muted", `The two versions differed on ${count(differing, "key")}.${part}`);
  return section("differences", "Shadow differences", div("stack", total, div("card items", ...rows)));
}

/**
 * A link to a key's page, with what the rollout found there.
 * @param {Plugin} plugin @param {RolloutKey} item @param {Child} finding
 */
function keyItem(plugin, { cluster, key, controller }, finding) {
  // A name may hold spaces, but no slash.
  const [, kind = "", namespace = "", name = key] = /^(\S+) (?:([^/]*)\/)?(.*)$/s.exec(key) ?? [];
  const ref = { plugin: plugin.name, cluster, kind, namespace, name, controller };
  const target = h("a", { class: "name key-link", href: keyHref(ref) }, fullName(ref));
  const where = span("muted", `${kind} on `, clusterLink(cluster), controller && ` (${controller})`);
  return h("div", { class: "row", "data-key": keyHref(ref) }, div("line", target, where), finding);
}

/**
 * Lists the clusters with the version that each runs, those with the new one first.
 * @param {Status} status @param {Plugin} plugin @param {Rollout} rollout
 */
function versions(status, plugin, rollout) {
  /** @param {Cell} cell */
  const hasNew = (cell) => Number((cell.versions?.new ?? 0) > 0);
  const cells = cellsIn(status, { plugin: plugin.name });
  cells.sort((a, b) => hasNew(b.cell) - hasNew(a.cell) || compareNames(a.cluster.name, b.cluster.name));
  const rows = cells.map(({ cluster, cell }) => {
    const name = span("name", link(href({ plugin: plugin.name, cluster: cluster.name }), cluster.name));
    const sync = cell.sync !== "Synced" && badge("warn", cell.sync);
    const failing = cell.failing > 0 && badge("bad", `${number(cell.failing)} failing`);
    const attributes = { class: "row line", "data-key": cluster.name, "data-cluster": cluster.name };
    return h("div", attributes, name, ...cellVersions(plugin, rollout, cell), span("line states", sync, failing));
  });
  const isPartial = status.clusters.some((cluster) => !cluster.held);
  const list =
    rows.length > 0 ? collapsed("versions", CLUSTERS_SHOWN, rows) : p("empty", "It runs on no cluster here.");
  const partial = isPartial && p("muted", "The members of other replicas are not listed.");
  return section("cluster-versions", "Version on each cluster", div("stack", partial, div("card", list)));
}

/** @param {Plugin} plugin @param {Rollout} rollout @param {Cell} cell */
function cellVersions(plugin, rollout, { versions }) {
  /** @type {(which: "old" | "new", text: string) => Child} */
  const version = (which, text) =>
    h("span", { "data-version": which }, badge(which === "new" ? "busy" : "plain", text));
  if (!versions) return [version(rollout.phase === "Complete" ? "new" : "old", plugin.version)];
  return [
    versions.new > 0 && version("new", `${rollout.version} (new): ${count(versions.new, "key")}`),
    versions.old > 0 && version("old", `${rollout.from.version} (old): ${count(versions.old, "key")}`),
    versions.new + versions.old === 0 && span("muted", "no known keys"),
  ];
}
