// @ts-check
// The dashboard's entry point. It shows the page that the address names, and keeps it up to date.

import { href, parseAddress, setOptions } from "./address.js";
import { get, HUB, NoAnswer, STATUS_URL } from "./api.js";
import { byId, fill, h, link, p } from "./dom.js";
import { poller } from "./poller.js";
import { lastHref, restorePosition, savePosition } from "./positions.js";
import { pageAt } from "./routes.js";

/**
 * @import { Address } from "./address.js"
 * @import { Status } from "./api.js"
 * @import { Page } from "./pages/page.js"
 */

/**
 * What belongs to the page that is shown, and is dropped on leaving it.
 * @typedef {object} Visit
 * @property {Address} address
 * @property {Page<unknown>} page
 * @property {{url: string, answer: unknown}} [reply] The latest answer to the page's own request.
 * @property {boolean} isLoaded Whether the page has been shown in full.
 */

/** How long typing must pause before the host is asked. */
const TYPING_MS = 200;

const pollIn = poller(poll);
/** The host's latest status, which every page uses. @type {Status | undefined} */
let status;
let visit = newVisit();

/** @returns {Visit} */
function newVisit() {
  const address = parseAddress(location.hash);
  return { address, page: pageAt(address), isLoaded: false };
}

function navigate() {
  leave();
  visit = newVisit();
  const { parents, title } = visit.page;
  document.title = [title, ...parents.slice(1).map(({ label }) => label), "Oarlock"].join(" · ");
  const links = parents.map(({ label, address }) => link(lastHref(address), label));
  fill("breadcrumbs", ...links, h("span", { "aria-current": "page" }, title));
  fill("error");
  fill("main");
  scrollTo(0, 0);
  byId("main").focus({ preventScroll: true });
  pollIn(0);
  render();
}

/** A page that has not loaded yet keeps the position that it had before. */
function leave() {
  if (visit.isLoaded) savePosition(visit.address);
}

function render() {
  const { page, address, reply } = visit;
  const url = page.url();
  const isPending = !status || (url !== null && url !== reply?.url);
  byId("main").ariaBusy = `${isPending}`;
  if (!status) return fill("main", p("empty loading", "Loading…"));
  fill("host", `v${status.version}`);
  // The hub's own pages say it themselves.
  fill("hub-outage", ...(address.cluster === HUB ? [] : hubOutage(status)));
  fill("main", page.render({ status, answer: url === null ? undefined : reply?.answer, isPending }));
  if (isPending || visit.isLoaded) return;
  visit.isLoaded = true;
  restorePosition(address);
}

/** Says that the hub is down, which puts every page in doubt. @param {Status} status */
function hubOutage(status) {
  const hub = status.clusters.find(({ name }) => name === HUB);
  if (!hub || hub.ready) return [];
  const heading = h("strong", {}, link(href({ cluster: HUB }), "The hub"), ` is not ready (${hub.reason}): `);
  return [heading, hub.message, h("br", {}), "Members and Plugin objects are as last seen."];
}

/** @param {AbortSignal} signal */
async function poll(signal) {
  const url = visit.page.url();
  const results = await Promise.allSettled([get(STATUS_URL, signal), url && get(url, signal)]);
  if (signal.aborted) return;
  const [ofStatus, ofPage] = results;
  if (ofStatus.status === "fulfilled") status = ofStatus.value;
  if (ofPage.status === "fulfilled") visit.reply = url ? { url, answer: ofPage.value } : undefined;
  let error = results.find((result) => result.status === "rejected")?.reason;
  try {
    render();
  } catch (cause) {
    error = new Error(`The host's answer cannot be shown: ${cause}`);
  }
  byId("offline").hidden = !(error instanceof NoAnswer);
  fill("error", error?.message);
}

/** Copies a search box or a switch into the option of the address that has its name. @param {Event} event */
function onInput({ target }) {
  if (!(target instanceof HTMLInputElement)) return;
  const isSwitch = target.type === "checkbox";
  const value = isSwitch ? (target.checked ? "true" : "") : target.value;
  setOptions(visit.address, { [target.name]: value });
  pollIn(isSwitch ? 0 : TYPING_MS);
  render();
}

/**
 * Follows a link to another page. Left to itself, the browser would scroll for `#` before the position is saved.
 * @param {MouseEvent} event
 */
function onClick(event) {
  const target = event.target instanceof Element && event.target.closest('a[href^="#"]')?.getAttribute("href");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (target !== href(visit.address)) history.pushState(null, "", target);
  navigate();
}

addEventListener("input", onInput);
addEventListener("click", onClick);
addEventListener("hashchange", navigate);
addEventListener("pagehide", leave);
navigate();
