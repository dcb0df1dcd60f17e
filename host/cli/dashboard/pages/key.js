// @ts-check
// The page of one key: its state, what it waits on, and its recent reconciles.

import { href, setOptions } from "../address.js";
import { explainUrl } from "../api.js";
import { clusterLink, collapsed, failureText, notice, pluginLink, section } from "../components/common.js";
import { keyRow, stateBadge } from "../components/key-list.js";
import { missingKeys } from "../components/missing-keys.js";
import { cardId, reconcileCard } from "../components/reconcile.js";
import { code, div, h, p, span } from "../dom.js";
import { fullName } from "../format.js";
import { OVERVIEW } from "./page.js";

/**
 * @import { Address } from "../address.js"
 * @import { Explanation, Key, KeyHistory, Reconcile, Status } from "../api.js"
 * @import { Page } from "./page.js"
 */

const WAITS_SHOWN = 12;

/** @param {Address} address @returns {Page<Explanation>} */
export function keyPage(address) {
  const { plugin, cluster } = address;
  const cards = cardList(address);
  /**
   * The key that was shown last. The page stays with it, although the host reorders keys as they fail.
   * @type {Key | undefined}
   */
  let shown;
  return {
    title: fullName(address),
    parents: [OVERVIEW, { label: `${plugin} on ${cluster}`, address: { plugin, cluster } }],
    url: () => explainUrl(address),
    render({ status, answer }) {
      const attributes = { id: "history", class: "page" };
      if (!answer) return h("div", attributes, heading(address), p("empty card loading", "Loading…"));
      const key = shown ? answer.keys.find((key) => isSame(key, shown)) : chooseKey(answer.keys, address);
      shown = key ?? shown;
      const missing = missingKeys(status, address);
      const unknown = missing
        ? "The host cannot tell whether this object is a key, for the reason above."
        : "The plugin does not know this object. It may have been deleted.";
      const reconciles = cards(key?.reconciles ?? []);
      const waits = key?.waitsOn.map((text) => h("p", { class: "row", "data-key": text }, code(text)));
      const others = answer.keys.filter((other) => other !== key);
      return h(
        "div",
        attributes,
        heading(address, key),
        missing,
        key ? key.failure && div("notice bad", failureText(key.failure)) : p("empty card", unknown),
        waits && section("waits-on", "Waits on", div("card", collapsed("waits", WAITS_SHOWN, waits))),
        (key || reconciles) && section("reconciles", "Reconciles", reconciles || (key && noHistory(status, key))),
        relatedKeys("other-keys", "Other keys with this name", others),
        relatedKeys("written-by", "Written by", answer.writtenBy),
      );
    },
  };
}

/** @param {Key} a @param {Key | undefined} b */
const isSame = (a, b) => a.kind === b?.kind && a.controller === b.controller;

/**
 * Finds the key that an address means. Several can answer to it: the plugin's controllers may share an object, and a
 * kind without a group also matches kinds of that name in other groups.
 * @param {KeyHistory[]} keys @param {Address} address
 */
function chooseKey(keys, address) {
  const candidates = keys.filter((key) => !address.controller || key.controller === address.controller);
  const ofKind = candidates.filter((key) => key.kind === address.kind);
  const addressed = candidates.find((key) => key.reconciles.some((reconcile) => isNamedBy(address, reconcile)));
  return addressed ?? ofKind[0] ?? candidates[0];
}

/** An address that was typed may lack the time. @param {Address} address @param {Reconcile} reconcile */
const isNamedBy = (address, { id, at }) => address.reconcile === `${id}` && (!address.at || address.at === at);

/** @param {Address} address @param {Key} [key] */
function heading(address, key) {
  const { kind, cluster, plugin, controller } = key ?? address;
  const where = [`${kind} on `, clusterLink(cluster), " by ", pluginLink(plugin), controller && ` (${controller})`];
  return h("header", {}, h("h1", {}, fullName(address)), span("muted", ...where), key && stateBadge(key));
}

/**
 * Returns a function that shows the reconciles that the host has, and any that the reader still has open.
 * That function returns false if there is nothing to show.
 * @param {Address} address
 */
function cardList(address) {
  const opened = { ...address };
  /** @type {Reconcile[]} */
  let shown = [];
  /**
   * The card that starts open. It is chosen once, so later reconciles open or close nothing.
   * @type {Reconcile | undefined}
   */
  let first;

  /** @param {Reconcile} reconcile @param {boolean} isForgotten */
  function card(reconcile, isForgotten) {
    const options = { reconcile: `${reconcile.id}`, at: reconcile.at };
    const startsOpen = first !== undefined && cardId(first) === cardId(reconcile);
    return reconcileCard(reconcile, {
      href: href({ ...address, ...options }),
      startsOpen,
      isAddressed: startsOpen && Boolean(opened.reconcile),
      isForgotten,
      onToggle(isOpen) {
        if (isOpen) setOptions(address, options);
        else if (isNamedBy(address, reconcile)) setOptions(address, { reconcile: "", at: "" });
      },
    });
  }

  return (/** @type {Reconcile[]} */ reconciles) => {
    first ??= opened.reconcile ? reconciles.find((reconcile) => isNamedBy(opened, reconcile)) : reconciles[0];
    const known = new Set(reconciles.map(cardId));
    const forgotten = shown.filter(
      (old) => !known.has(cardId(old)) && document.getElementById(cardId(old))?.matches("[open]"),
    );
    shown = [...reconciles, ...forgotten].sort((a, b) => Date.parse(b.at) - Date.parse(a.at) || b.id - a.id);
    const isLost = opened.reconcile !== "" && !first;
    const lost = `Reconcile #${opened.reconcile} is no longer in the history, which has only recent ones.`;
    const cards = shown.map((reconcile) => card(reconcile, forgotten.includes(reconcile)));
    const message = isLost && h("div", { id: "forgotten" }, notice("warn", lost));
    return (isLost || cards.length > 0) && div("stack", message, ...cards);
  };
}

/** @param {Status} status @param {Key} key */
function noHistory({ shards }, key) {
  if (shards && key.isElsewhere)
    return p("empty card", "This replica does not work on the key. Ask the one that does.");
  return p("empty card", "None is kept. The host keeps only recent ones, and none with ", code("history: 0"), ".");
}

/** @param {string} id @param {string} heading @param {Key[]} keys */
const relatedKeys = (id, heading, keys) =>
  keys.length > 0 && section(id, heading, div("card items", ...keys.map((key) => keyRow(key))));
