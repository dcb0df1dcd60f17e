// @ts-check
// The card of one reconcile: what woke it, its calls, and its outcome.

import { recordingUrl } from "../api.js";
import { code, div, h, p, span } from "../dom.js";
import { count, duration, shortBuild } from "../format.js";
import { indentJson } from "../json.js";
import { badge, notice, time } from "./common.js";

/** @import { Reconcile, Step } from "../api.js" */

/**
 * The `id` of a card. It includes the time, because numbers start again when the host does.
 * @param {Reconcile} reconcile
 */
export const cardId = ({ id, at }) => `reconcile-${id}-${at}`;

/**
 * @param {Reconcile} reconcile
 * @param {object} card
 * @param {string} card.href The card's own address.
 * @param {boolean} card.startsOpen
 * @param {boolean} card.isAddressed Whether the page was opened at this card.
 * @param {boolean} card.isForgotten Whether the host has dropped the reconcile from its history.
 * @param {(isOpen: boolean) => void} card.onToggle Called when the reader opens or closes it.
 */
export function reconcileCard(reconcile, { href, startsOpen, isAddressed, isForgotten, onToggle }) {
  const { id, at, outcome, wokenBy, error, steps, omittedSteps, dryRun } = reconcile;
  /** @param {Event} event */
  const onclick = ({ currentTarget }) => onToggle(!(/** @type {Element} */ (currentTarget).closest("details")?.open));
  const summary = h(
    "summary",
    { onclick, "data-addressed": isAddressed },
    span("number", `#${id}`),
    badge(outcomeTone(outcome), outcome),
    dryRun && badge("warn", "shadow run"),
    time(at),
    span("muted", duration(reconcile.milliseconds)),
    span("gist muted", error ?? wokenBy.join("; ")),
    code(shortBuild(reconcile)),
  );
  const permalink = h("a", { class: "permalink", href }, `Link to #${id}`);
  const attributes = { "data-reconcile": `${id}`, "data-outcome": outcome, "data-dry-run": dryRun };
  return h(
    "details",
    { id: cardId(reconcile), class: "reconcile card", open: startsOpen, ...attributes },
    summary,
    isForgotten && notice("warn", "The host has forgotten this reconcile. It stays here until you close it or leave."),
    dryRun && notice("plain", `A shadow run of version ${reconcile.version}. Its writes changed nothing.`),
    error && notice("bad", error),
    p("labelled", span("muted", "Started"), code(at)),
    wokenBy.length > 0 && p("labelled", span("muted", "Woken by"), span("text", wokenBy.join("\n"))),
    steps.length === 0 && p("muted", "No steps recorded."),
    h("ol", {}, ...steps.map((step, index) => stepItem(step, `${cardId(reconcile)}-body-${index}`))),
    omittedSteps > 0 && p("muted", `${count(omittedSteps, "more step")} not kept.`),
    !isForgotten && h("footer", {}, ...recording(reconcile), permalink),
  );
}

/** The outcomes include those of admission reviews. @param {string} outcome */
function outcomeTone(outcome) {
  if (outcome === "done" || outcome === "allowed") return "good";
  if (outcome === "again") return "busy";
  return outcome === "denied" ? "warn" : "bad";
}

/** @param {Step} step @param {string} bodyId */
function stepItem({ atMilliseconds, type, call, result, failed, body, warnings }, bodyId) {
  const what = div(
    "call",
    code(call),
    " ",
    span("text result", failed && h("b", {}, "failed: "), result),
    ...warnings.map((warning) => p("text warning", h("b", {}, "Warning: "), warning)),
    body && h("details", { id: bodyId }, h("summary", {}, "Body"), h("pre", {}, indentJson(body))),
  );
  const attributes = { class: failed ? "step failed" : "step", "data-type": type };
  return h("li", attributes, span("at", duration(atMilliseconds)), span("type", type), what);
}

/** @param {Reconcile} reconcile */
function recording({ id, notReplayable }) {
  if (notReplayable !== null) return [span("muted", `Cannot be replayed: ${notReplayable}`)];
  const download = h("a", { class: "download", href: recordingUrl(id), download: true }, "Download recording");
  return [download, span("muted", "then run ", code("oarlock replay FILE PLUGIN.wasm"))];
}
