// @ts-check
// Puts numbers, times and names into words.

/** @import { Build, ObjectRef } from "./api.js" */

const times = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const number = new Intl.NumberFormat().format;
/** Orders names as people do, with `m2` before `m10`. */
export const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
/** @param {ObjectRef} object */
export const fullName = ({ namespace, name }) => (namespace ? `${namespace}/${name}` : name);
/** @param {string} at */
export const localTime = (at) => times.format(new Date(at));
/** @param {number} ms */
export const duration = (ms) => (ms < 1000 ? `${ms.toFixed(1)} ms` : `${(ms / 1000).toFixed(2)} s`);
/** @param {Build} build */
export const shortBuild = ({ version, digest }) => `${version} · ${digest.replace("sha256:", "").slice(0, 8)}`;

/** @param {number} seconds */
export function age(seconds) {
  if (seconds < 1) return "<1s";
  if (seconds < 120) return `${Math.floor(seconds)}s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)}m` : `${Math.floor(seconds / 3600)}h`;
}
