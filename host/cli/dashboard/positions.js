// @ts-check
// Remembers where the reader was at each address, for Back and for a reload: scrolling, focus and open <details>.
//
// The browser cannot restore these itself, because a page is empty until the host has answered.

import { href, pageHref, parseAddress } from "./address.js";

/**
 * @import { Address } from "./address.js"
 * @typedef {{href: string, top: number, table: [number, number], focus: string | null, open: string[]}} Position
 */

const STORAGE_KEY = "oarlock.positions";
const MAX_POSITIONS = 50;

/** The latest first. @type {Position[]} */
let positions = [];
try {
  positions = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]");
} catch {
  // The browser forbids storage, so positions last until a reload.
}
history.scrollRestoration = "manual";

const scrollingTable = () => document.querySelector("main .scroller");
const disclosures = () => [.../** @type {NodeListOf<HTMLDetailsElement>} */ (document.querySelectorAll("details[id]"))];

/** @param {Address} address */
export function savePosition(address) {
  const table = scrollingTable();
  /** @type {Position} */
  const position = {
    href: href(address),
    top: scrollY,
    table: [table?.scrollLeft ?? 0, table?.scrollTop ?? 0],
    focus: document.activeElement?.closest("main a")?.getAttribute("href") ?? null,
    open: disclosures().flatMap(({ open, id }) => (open ? [id] : [])),
  };
  positions = [position, ...positions.filter((other) => other.href !== position.href)].slice(0, MAX_POSITIONS);
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(positions));
  } catch {
    // As above.
  }
}

/** At an address that is new, it goes to the element marked `data-addressed`, if any. @param {Address} address */
export function restorePosition(address) {
  const position = positions.find((position) => position.href === href(address));
  if (!position) {
    const addressed = /** @type {HTMLElement | null} */ (document.querySelector("main [data-addressed]"));
    addressed?.scrollIntoView();
    addressed?.focus({ preventScroll: true });
    return;
  }
  for (const details of disclosures()) details.open ||= position.open.includes(details.id);
  const links = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("main a"));
  [...links].find((link) => link.getAttribute("href") === position.focus)?.focus({ preventScroll: true });
  scrollingTable()?.scrollTo(...position.table);
  scrollTo(0, position.top);
}

/** The address of a page with the filters that it had when the reader last left it. @param {Partial<Address>} page */
export function lastHref(page) {
  const wanted = pageHref(page);
  return positions.find((position) => pageHref(parseAddress(position.href)) === wanted)?.href ?? wanted;
}
