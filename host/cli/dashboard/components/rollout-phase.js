// @ts-check
// Shows a rollout's phase, alike on every page.

import { h } from "../dom.js";

/** @import { Rollout } from "../api.js" */

const PHASES = /** @type {const} */ ({
  Progressing: { tone: "busy", label: "rolling out" },
  Paused: { tone: "warn", label: "rollout paused" },
  Complete: { tone: "good", label: "rolled out" },
  RolledBack: { tone: "bad", label: "rolled back" },
});

/** @param {Rollout} rollout */
export const phaseTone = ({ phase }) => PHASES[phase].tone;

/** @param {Rollout} rollout */
export const phaseBadge = ({ phase }) =>
  h("span", { class: `badge ${PHASES[phase].tone}`, "data-phase": phase }, PHASES[phase].label);
