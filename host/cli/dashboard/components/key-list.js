// @ts-check
// Shows keys as links to their pages.

import { keyHref } from "../address.js";
import { div, h, span } from "../dom.js";
import { fullName } from "../format.js";
import { badge, failureText } from "./common.js";

/** @import { Key } from "../api.js" */

/** @param {Key} key */
export function stateBadge({ state, failure }) {
  if (failure) return badge("bad", state);
  if (/^(slowed down|waiting to read)/.test(state)) return badge("warn", state);
  return badge(/^(queued|running)/.test(state) ? "busy" : "plain", state);
}

/** @param {Key} key @param {{plugin?: string, cluster?: string}} [scope] What the page names already. */
export function keyRow(key, scope = {}) {
  const about = [
    key.kind,
    !scope.cluster && `on ${key.cluster}`,
    !scope.plugin && `by ${key.plugin}`,
    key.controller && `(${key.controller})`,
  ];
  const description = span("muted", about.filter(Boolean).join(" "));
  const line = div("line", span("name", fullName(key)), description, stateBadge(key));
  const href = keyHref(key);
  return h("a", { class: "key row", href, "data-key": href }, line, key.failure && failureText(key.failure));
}
