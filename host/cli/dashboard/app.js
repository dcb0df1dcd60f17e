// @ts-check

/**
 * @typedef {{at: string, outcome: string, message: string}} Failure
 * @typedef {{kind: string, namespace: string, name: string}} Ref
 * @typedef {{name: string, ready: boolean, reason: string, message: string, held: boolean}} Cluster
 * @typedef {{cluster: string, sync: string, syncMessage: string, queued: number, oldestQueuedSeconds: number,
 *   failing: number, lastError: (Failure & Ref) | null}} Cell
 * @typedef {{name: string, version: string, digest: string, paused: boolean, clusters: Cell[]}} Plugin
 * @typedef {Plugin & {cells: Map<string, Cell>}} Column
 * @typedef {{file: string, error: string, stillRunning: string | null}} Refused
 * @typedef {{version: string, shards: {count: number, held: number[]} | null, clusters: Cluster[],
 *   plugins: Plugin[], refused: Refused[]}} Status
 * @typedef {Ref & {state: string, failure: Failure | null}} Key
 * @typedef {{atMilliseconds: number, type: string, call: string, result: string, failed: boolean,
 *   body: string | null, warnings: string[]}} Step
 * @typedef {{id: number, at: string, version: string, digest: string, wokenBy: string[], milliseconds: number,
 *   outcome: string, error: string | null, steps: Step[], omittedSteps: number,
 *   notReplayable: string | null}} Reconcile
 * @typedef {Key & {waitsOn: string[], reconciles: Reconcile[]}} Explained
 * @typedef {{plugin: string, cluster: string}} Place
 * @typedef {{id: string, url: () => string, render: (answer: any) => void}} View
 * @typedef {Record<string, string | undefined>} Attributes
 * @typedef {{tag: string, attributes: Attributes, children: Child[]}} Spec
 * @typedef {Spec | string | false | null | undefined} Child
 */

const HUB = "(hub)";
const POLL_MS = 2000;
const TIMEOUT_MS = 6000;
const TYPING_MS = 200;

// Rendering. A view describes its elements and `patch` changes only what differs, so that a poll leaves
// scroll, focus, selection and opened <details> alone. Strings only ever become text nodes.

/** @type {WeakMap<Node, {key: string, attributes: Attributes}>} */
const rendered = new WeakMap();

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => Spec} */
const h = (tag, attributes, ...children) => ({ tag, attributes, children });
/** @type {(className: string, ...children: Child[]) => Spec} */
const span = (className, ...children) => h("span", { class: className }, ...children);
/** @type {(className: string, ...children: Child[]) => Spec} */
const p = (className, ...children) => h("p", { class: className }, ...children);
/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
const input = (id) => /** @type {HTMLInputElement} */ (byId(id));
/** @type {(id: string, ...children: Child[]) => void} */
const fill = (id, ...children) => patch(byId(id), children);

/** Children are matched by `data-key`, or else by position. @param {Node} parent @param {Child[]} children */
function patch(parent, children) {
  const stale = new Map();
  for (let node = parent.firstChild; node; node = node.nextSibling) stale.set(rendered.get(node)?.key ?? node, node);
  const nodes = children.flatMap((child, index) => {
    if (!child) return [];
    const key = typeof child === "string" ? `${index}` : `${child.tag} ${child.attributes["data-key"] ?? index}`;
    const node = update(stale.get(key), key, child);
    stale.delete(key);
    return [node];
  });
  for (const node of stale.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // Moving a node drops its focus and selection, so its siblings move around it instead.
    if (node === next || (node.parentNode && inUse(node))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node | undefined} existing @param {string} key @param {Spec | string} spec @returns {Node} */
function update(existing, key, spec) {
  if (typeof spec === "string") {
    const text = existing ?? document.createTextNode(spec);
    if (text.nodeValue !== spec) text.nodeValue = spec;
    if (!existing) rendered.set(text, { key, attributes: {} });
    return text;
  }
  const element = /** @type {Element} */ (existing ?? document.createElement(spec.tag));
  const before = rendered.get(element)?.attributes ?? {};
  for (const name in { ...before, ...spec.attributes }) {
    const value = spec.attributes[name];
    if (value === before[name]) continue;
    if (value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  rendered.set(element, { key, attributes: spec.attributes });
  patch(element, spec.children);
  return element;
}

/** @param {Node} node */
const inUse = (node) => node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);

// Formatting.

const numbers = new Intl.NumberFormat();
const times = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

/** @param {Record<string, string>} fields */
const query = (fields) => new URLSearchParams(fields).toString();
/** @param {number} n @param {string} noun */
const count = (n, noun) => `${numbers.format(n)} ${noun}${n === 1 ? "" : "s"}`;
/** @param {Ref} ref */
const fullName = (ref) => (ref.namespace ? `${ref.namespace}/${ref.name}` : ref.name);
/** @param {string} at */
const time = (at) => h("time", { datetime: at, title: at }, times.format(new Date(at)));
/** @param {number} ms */
const duration = (ms) => (ms < 1000 ? `${ms.toFixed(1)} ms` : `${(ms / 1000).toFixed(2)} s`);
/** @param {{version: string, digest: string}} plugin */
const build = ({ version, digest }) => h("code", { title: digest }, `${version} · ${digest.slice(0, 8)}`);

/** @param {number} seconds */
function age(seconds) {
  if (seconds < 1) return "<1s";
  if (seconds < 120) return `${Math.floor(seconds)}s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)}m` : `${Math.floor(seconds / 3600)}h`;
}

/** Indents JSON, unless parsing would alter it, as it does 64-bit integers. @param {string} text */
function pretty(text) {
  try {
    const value = JSON.parse(text);
    return JSON.stringify(value) === text ? JSON.stringify(value, null, 2) : text;
  } catch {
    return text;
  }
}

// The matrix.

/** @param {Cell} cell */
function cellState(cell) {
  if (cell.sync !== "Synced" && cell.sync !== "Syncing") return "unsynced";
  if (cell.failing > 0) return "failing";
  if (cell.sync === "Syncing") return "syncing";
  return cell.queued > 0 ? "queued" : "ok";
}

/** @param {Cell | undefined} cell */
const isProblem = (cell) => cell !== undefined && ["failing", "unsynced"].includes(cellState(cell));
/** @param {Cluster} cluster */
const isDown = (cluster) => cluster.held && !cluster.ready;

/** @param {string} plugin @param {Cell} cell */
function cellLink(plugin, cell) {
  const { cluster, lastError } = cell;
  const state = cellState(cell);
  const failing = cell.failing > 0 && `${numbers.format(cell.failing)} failing`;
  const queued = cell.queued > 0 && `${numbers.format(cell.queued)} queued · ${age(cell.oldestQueuedSeconds)}`;
  const label = { ok: "ok", queued, failing, syncing: "syncing", unsynced: cell.sync }[state];
  const more = [failing, queued].find((text) => text && text !== label);
  const error = lastError && `${lastError.kind} ${fullName(lastError)}: ${lastError.message}`;
  const title = [`${plugin} on ${cluster}`, cell.syncMessage, error].filter(Boolean).join("\n");
  const href = `#${query({ plugin, cluster })}`;
  const attributes = { class: "cell", href, title, "data-plugin": plugin, "data-state": state };
  return h("a", attributes, label, more && h("small", {}, more));
}

/** @param {Cluster} cluster @param {Column[]} columns */
function clusterRow(cluster, columns) {
  const { name, held, ready, reason, message } = cluster;
  const health = span(`health ${held ? (ready ? "up" : "down") : "away"}`, held ? reason : "Other replica");
  const heading = h(
    "th",
    { scope: "row", title: `${name}\n${message}`.trim() },
    h("div", {}, span("name", name), health),
  );
  const cells = columns.map((column) => {
    const cell = column.cells.get(name);
    return h("td", { "data-key": column.name }, cell && cellLink(column.name, cell));
  });
  return h("tr", { "data-key": name, "data-cluster": name }, heading, ...cells);
}

/** @param {Column} plugin */
function pluginHeading(plugin) {
  const name = h("div", {}, span("name", plugin.name), plugin.paused && span("badge warn", "paused"));
  return h("th", { scope: "col", "data-key": plugin.name, title: plugin.name }, name, build(plugin));
}

/** Each word of the filter narrows the rows if it matches a cluster, or else the columns. @param {Status} status */
function visible(status) {
  const words = input("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  /** @type {(item: {name: string}, words: string[]) => boolean} */
  const matches = (item, words) => words.every((word) => item.name.toLowerCase().includes(word));
  const rowWords = words.filter((word) => status.clusters.some((cluster) => matches(cluster, [word])));
  const columnWords = words.filter((word) => !rowWords.includes(word));
  const columns = status.plugins
    .filter((plugin) => matches(plugin, columnWords))
    .map((plugin) => ({ ...plugin, cells: new Map(plugin.clusters.map((cell) => [cell.cluster, cell])) }));
  if (columnWords.length > 0 && columns.length === 0) return { rows: [], columns };

  /** @param {Cluster} cluster */
  const hasProblem = (cluster) => isDown(cluster) || columns.some(({ cells }) => isProblem(cells.get(cluster.name)));
  const troubled = new Set(status.clusters.filter(hasProblem));
  /** @param {Cluster} cluster */
  const rank = (cluster) => (cluster.name === HUB ? 0 : troubled.has(cluster) ? 1 : 2);
  const rows = status.clusters.filter((cluster) => matches(cluster, rowWords));
  rows.sort((a, b) => rank(a) - rank(b) || byName(a.name, b.name));
  if (!input("problems").checked) return { rows, columns };
  return {
    rows: rows.filter((cluster) => troubled.has(cluster)),
    columns: columns.filter(({ cells }) => rows.some((cluster) => isProblem(cells.get(cluster.name)))),
  };
}

/** @type {(label: string, value: number, note: string, alarm?: boolean) => Spec} */
function figure(label, value, note, alarm) {
  const text = h("dd", {}, h("b", {}, numbers.format(value)), note && ` ${note}`);
  return h("div", { class: alarm ? "card alarm" : "card" }, h("dt", {}, label), text);
}

/** @param {Status} status */
function figures({ clusters, plugins, shards }) {
  const cells = plugins.flatMap((plugin) => plugin.clusters);
  const held = clusters.filter((cluster) => cluster.held).length;
  const down = clusters.filter(isDown).length;
  const paused = plugins.filter((plugin) => plugin.paused).length;
  const queued = cells.reduce((sum, cell) => sum + cell.queued, 0);
  const oldest = cells.reduce((most, cell) => Math.max(most, cell.oldestQueuedSeconds), 0);
  const failing = cells.reduce((sum, cell) => sum + cell.failing, 0);
  const unsynced = cells.filter((cell) => cellState(cell) === "unsynced").length;
  return [
    figure("Clusters ready", held - down, `of ${numbers.format(held)}${shards ? " held here" : ""}`, down > 0),
    figure("Plugins", plugins.length, paused > 0 ? `(${paused} paused)` : ""),
    figure("Keys queued", queued, queued > 0 ? `oldest ${age(oldest)}` : ""),
    figure("Keys failing", failing, "", failing > 0),
    figure("Not synced", unsynced, "", unsynced > 0),
    shards && figure("Shards held", shards.held.length, `of ${shards.count}: ${shards.held.join(", ") || "none"}`),
  ];
}

/** @param {Refused} refused */
function refusedFile({ file, error, stillRunning }) {
  const fallback = stillRunning && span("badge", `${stillRunning} still runs`);
  return h("p", { "data-key": file }, span("badge bad", "refused"), h("code", {}, file), span("text", error), fallback);
}

/** @param {Status} status @param {number} rows */
function emptyMatrix(status, rows) {
  if (status.plugins.length === 0)
    return "No plugin is loaded. Drop a .wasm file into the plugin directory, or apply a Plugin.";
  if (rows > 0) return "";
  if (input("filter").value.trim()) return "Nothing matches the filter.";
  return input("problems").checked ? "No problems: nothing is failing or unreachable." : "No clusters yet.";
}

/** @param {Status} status */
function renderMatrix(status) {
  const { rows, columns } = visible(status);
  const head = h("tr", {}, h("th", { scope: "col" }, "Cluster"), ...columns.map(pluginHeading));
  const body = rows.map((cluster) => clusterRow(cluster, columns));
  fill("host", `v${status.version}`);
  fill("figures", ...figures(status));
  fill("refused", ...status.refused.map(refusedFile));
  byId("refused").hidden = status.refused.length === 0;
  fill("shown", `${rows.length} of ${count(status.clusters.length, "cluster")}`);
  fill("matrix", rows.length > 0 && h("thead", {}, head), h("tbody", {}, ...body));
  fill("matrix-empty", emptyMatrix(status, rows.length));
}

// The keys of one plugin on one cluster.

/** @param {Key} key */
function stateBadge({ state, failure }) {
  return span(failure ? "badge bad" : ["queued", "running"].includes(state) ? "badge busy" : "badge", state);
}

/** @param {Failure} failure */
const failureText = ({ outcome, at, message }) =>
  p("failure", span("text", message), span("muted", `${outcome} · `, time(at)));

/** @param {Place} place @param {Key} key */
function keyLink(place, key) {
  const href = `#${query({ ...place, kind: key.kind, namespace: key.namespace, name: key.name })}`;
  const line = h("div", {}, span("name", fullName(key)), span("muted", key.kind), stateBadge(key));
  return h("a", { class: "key", href, "data-key": href }, line, key.failure && failureText(key.failure));
}

/** @param {Place} place @returns {View} */
function keysView(place) {
  const search = input("search");
  const cell = query(place);
  // Back from an object returns to the same search.
  if (search.dataset.cell !== cell) search.value = "";
  search.dataset.cell = cell;
  fill("keys-title", place.plugin, span("muted", " on "), place.cluster);
  fill("key-count");
  fill("key-list", p("empty loading", "Loading…"));
  /** @param {{total: number, keys: Key[]}} answer */
  const render = ({ total, keys }) => {
    const empty = p("empty", search.value ? "No key matches the search." : "The plugin has no keys on this cluster.");
    fill("key-count", keys.length < total && `First ${keys.length} of `, count(total, "key"));
    fill("key-list", ...keys.map((key) => keyLink(place, key)), keys.length === 0 && empty);
  };
  return { id: "keys", url: () => `api/v1/keys?${query({ ...place, search: search.value.trim() })}`, render };
}

// The history of one object.

/** @param {Step} step */
function stepItem({ atMilliseconds, type, call, result, failed, body, warnings }) {
  const details = body && h("details", {}, h("summary", {}, "Body"), h("pre", {}, pretty(body)));
  const outcome = span("text result", failed && h("b", {}, "failed: "), result);
  const warned = warnings.map((warning) => p("text warning", h("b", {}, "Warning: "), warning));
  const what = h("div", {}, h("code", {}, call), " ", outcome, ...warned, details);
  const attributes = { class: failed ? "step failed" : "step", "data-type": type };
  return h("li", attributes, span("at", duration(atMilliseconds)), span("type", type), what);
}

/** @param {Reconcile} reconcile */
function recording({ id, notReplayable }) {
  if (notReplayable !== null) return h("footer", { class: "muted" }, `Cannot be replayed: ${notReplayable}`);
  const href = `api/v1/recordings/${encodeURIComponent(id)}`;
  const link = h("a", { class: "download", href, download: "" }, "Download recording");
  return h("footer", {}, link, span("muted", "then run ", h("code", {}, "oarlock replay FILE PLUGIN.wasm")));
}

/** @param {Reconcile} reconcile @param {boolean} open */
function reconcileCard(reconcile, open) {
  const { id, at, outcome, wokenBy, error, steps, omittedSteps } = reconcile;
  const badge = span(`badge ${outcome === "done" ? "good" : outcome === "again" ? "busy" : "bad"}`, outcome);
  const took = span("muted", duration(reconcile.milliseconds));
  return h(
    "details",
    { class: "reconcile card", "data-key": `${id}`, "data-outcome": outcome, open: open ? "" : undefined },
    h("summary", {}, badge, time(at), took, span("gist muted", error ?? wokenBy.join("; ")), build(reconcile)),
    error && p("notice text", error),
    wokenBy.length > 0 && p("woken", span("muted", "Woken by"), span("text", wokenBy.join("\n"))),
    steps.length > 0 ? h("ol", {}, ...steps.map(stepItem)) : p("muted", "No steps recorded."),
    omittedSteps > 0 && p("muted", `${count(omittedSteps, "more step")} not kept.`),
    recording(reconcile),
  );
}

/** @param {Explained} key @param {number | undefined} openId */
function story({ failure, waitsOn, reconciles }, openId) {
  const waits = waitsOn.map((text) => h("li", { "data-key": text }, h("code", {}, text)));
  const cards = reconciles.map((reconcile) => reconcileCard(reconcile, reconcile.id === openId));
  return [
    failure && h("div", { class: "notice" }, failureText(failure)),
    h("h2", {}, "Waits on"),
    waits.length > 0 ? h("ul", { class: "waits" }, ...waits) : p("muted", "Nothing else."),
    h("h2", {}, "Reconciles"),
    cards.length > 0 ? h("div", {}, ...cards) : p("empty card", "None is kept: the host remembers only recent ones."),
  ];
}

/** @param {Place} place @param {Ref} ref @returns {View} */
function historyView(place, ref) {
  /** Chosen once, so that later reconciles do not open or close anything. @type {number | undefined} */
  let openId;
  /** @param {Key} [key] */
  const heading = (key) => h("header", {}, h("h1", {}, fullName(ref)), span("muted", ref.kind), key && stateBadge(key));
  fill("history", heading(), p("empty card loading", "Loading…"));
  /** @param {{keys: Explained[]}} answer */
  const render = ({ keys }) => {
    const key = keys.find((key) => fullName(key) === fullName(ref));
    openId ??= key?.reconciles[0]?.id;
    const gone = p("empty card", "The plugin does not know this object. It may have been deleted.");
    fill("history", heading(key), ...(key ? story(key, openId) : [gone]));
  };
  return { id: "history", url: () => `api/v1/explain?${query({ ...place, ...ref })}`, render };
}

// Routing and polling.

/** @type {View} */
const matrixView = { id: "overview", url: () => "api/v1/status", render: renderMatrix };
let view = matrixView;
/** The current view's last answer. @type {unknown} */
let answer;
let polling = new AbortController();
let timer = 0;
/** The link that led away from the matrix, for the keyboard to resume from. @type {Element | null} */
let leftAt = null;

function navigate() {
  const fields = new URLSearchParams(location.hash.slice(1));
  /** @param {string} name */
  const field = (name) => fields.get(name) ?? "";
  const place = { plugin: field("plugin"), cluster: field("cluster") };
  const ref = { kind: field("kind"), namespace: field("namespace"), name: field("name") };
  const cell = place.plugin && place.cluster && `${place.plugin} on ${place.cluster}`;
  const object = cell && ref.name && fullName(ref);
  if (view === matrixView) leftAt = document.activeElement;
  view = object ? historyView(place, ref) : cell ? keysView(place) : matrixView;
  answer = undefined;
  document.title = [object, cell, "Oarlock"].filter(Boolean).join(" · ");
  const trail = [cell && h("a", { href: `#${query(place)}` }, cell), object && span("", object)];
  fill("trail", h("a", { href: "#" }, "Overview"), ...trail);
  fill("error");
  for (const id of ["overview", "keys", "history"]) byId(id).hidden = id !== view.id;
  const section = byId(view.id);
  const start = leftAt instanceof HTMLElement && section.contains(leftAt) ? leftAt : section;
  start.focus({ preventScroll: true });
  pollIn(0);
}

/** Abandons the poll under way, so that two never overlap and none lands in another view. @param {number} ms */
function pollIn(ms) {
  polling.abort();
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(poll, ms);
}

/** Null if the host, or a proxy on its behalf, says nothing useful. @param {string} url @param {AbortSignal} signal */
async function get(url, signal) {
  try {
    const limited = AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]);
    const response = await fetch(url, { cache: "no-store", signal: limited });
    return [502, 504].includes(response.status) ? null : { status: response.status, text: await response.text() };
  } catch {
    return null;
  }
}

async function poll() {
  polling = new AbortController();
  const { signal } = polling;
  const reply = await get(view.url(), signal);
  if (signal.aborted) return;
  pollIn(POLL_MS);
  byId("offline").hidden = reply !== null;
  if (!reply) return fill("error");
  if (reply.status !== 200) return fill("error", `The host answered ${reply.status}: ${reply.text}`);
  try {
    answer = JSON.parse(reply.text);
    view.render(answer);
    fill("error");
  } catch (error) {
    fill("error", `The host's answer cannot be shown: ${error}`);
  }
}

for (const id of ["filter", "problems"]) byId(id).addEventListener("input", () => answer && view.render(answer));
byId("search").addEventListener("input", () => pollIn(TYPING_MS));
document.addEventListener("visibilitychange", () => pollIn(0));
addEventListener("hashchange", navigate);
navigate();
