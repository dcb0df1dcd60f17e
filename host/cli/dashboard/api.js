// @ts-check
// The host's `/api/v1`: its types, which follow `admin/view.rs` in the engine, and how to ask it.

/**
 * @typedef {{at: string, outcome: string, message: string}} Failure
 * @typedef {{kind: string, namespace: string, name: string}} ObjectRef
 * @typedef {{version: string, digest: string}} Build
 *
 * @typedef {{version: string, shards: {count: number, held: number[]} | null, clusters: Cluster[],
 *   plugins: Plugin[], refused: Refusal[], warnings: Warning[], loading: Loading[]}} Status
 * @typedef {{name: string, ready: boolean, reason: string, message: string, held: boolean}} Cluster
 * @typedef {Build & {name: string, paused: boolean, clusters: Cell[], rollout: Rollout | null}} Plugin
 * @typedef {{cluster: string, sync: string, syncMessage: string, queued: number, oldestQueuedSeconds: number,
 *   failing: number, lastError: (Failure & ObjectRef) | null, versions: {old: number, new: number} | null}} Cell
 * @typedef {{kind: string, file: string, error: string, stillRunning: string | null}} Refusal
 * @typedef {{plugin: string | null, message: string}} Warning
 * @typedef {{file: string, stage: string, seconds: number}} Loading
 *
 * @typedef {Build & {image: string}} Release
 * @typedef {{cluster: string, key: string, controller: string | null}} RolloutKey
 * @typedef {Release & {phase: "Progressing" | "Paused" | "Complete" | "RolledBack", reason: string, message: string,
 *   step: number, steps: {description: string, hold: string | null}[], from: Release,
 *   startedAt: string | null, holdsUntil: string | null, keys: {selected: number, done: number},
 *   newFailures: number, writes: number, deletes: number,
 *   tolerate: {newFailures: number, writes: number | null, deletes: number | null},
 *   evidence: (RolloutKey & {message: string})[],
 *   differing: number, differences: (RolloutKey & {details: string[]})[]}} Rollout
 *
 * @typedef {ObjectRef & {plugin: string, cluster: string, controller?: string | null}} KeyRef
 * @typedef {KeyRef & {state: string, isElsewhere: boolean, failure: Failure | null}} Key
 * @typedef {{total: number, keys: Key[]}} Keys
 *
 * @typedef {{keys: KeyHistory[], writtenBy: Key[]}} Explanation
 * @typedef {Key & {waitsOn: string[], reconciles: Reconcile[]}} KeyHistory
 * @typedef {Build & {id: number, at: string, wokenBy: string[], milliseconds: number, outcome: string,
 *   error: string | null, steps: Step[], omittedSteps: number, notReplayable: string | null,
 *   dryRun: boolean}} Reconcile
 * @typedef {{atMilliseconds: number, type: string, call: string, result: string, failed: boolean,
 *   body: string | null, warnings: string[]}} Step
 */

/** The hub's name among the clusters. */
export const HUB = "(hub)";
export const STATUS_URL = "api/v1/status";

const TIMEOUT_MS = 6000;

/** Thrown when neither the host nor a proxy on its behalf says anything useful. */
export class NoAnswer extends Error {}

/** @param {{plugin?: string, cluster?: string, search?: string, failing?: string}} query */
export function keysUrl({ plugin, cluster, search, failing }) {
  const fields = { plugin, cluster, search: search?.trim(), failing: failing && "true" };
  return `api/v1/keys?${queryString(fields)}`;
}

/** An empty namespace is sent, because leaving it out would match every namespace. @param {KeyRef} key */
export function explainUrl({ plugin, cluster, kind, namespace, name }) {
  return `api/v1/explain?${queryString({ plugin, cluster, kind, name })}&${new URLSearchParams({ namespace })}`;
}

/** @param {number} id */
export const recordingUrl = (id) => `api/v1/recordings/${encodeURIComponent(id)}`;

/** Encodes the fields that have a value. @param {Record<string, string | null | undefined>} fields */
export function queryString(fields) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(fields)) if (value) query.set(name, value);
  return query.toString();
}

/** Gets and parses a route's JSON. @param {string} url @param {AbortSignal} signal @returns {Promise<any>} */
export async function get(url, signal) {
  let response;
  let text;
  try {
    const limited = AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]);
    response = await fetch(url, { cache: "no-store", signal: limited });
    text = await response.text();
  } catch {
    throw new NoAnswer();
  }
  if ([502, 504].includes(response.status)) throw new NoAnswer();
  if (!response.ok) throw new Error(`The host answered ${response.status}: ${text}`);
  return JSON.parse(text);
}
