// @ts-check
// Indents JSON for reading. It works on the text, because parsing would round 64-bit integers and reorder fields.

/** A string, which may be cut short; an empty object or array; a punctuation mark; or any other value. */
const TOKEN = /"(?:[^"\\]|\\.?)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
/** A surrogate pair, or any other escape. Every escape is matched, so that `\\u003c` is not taken for one of `<`. */
const ESCAPE = /\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}|\\u[\da-f]{4}|\\./gi;
/** A character that can be seen, and that JSON allows without an escape. */
const READABLE = /^(?!["\\])[\p{L}\p{N}\p{P}\p{S}]$/u;
/** Bounds the size of the result, which would otherwise grow with the square of the depth. */
const MAX_INDENT = 32;

/** Returns any other text as it is. @param {string} text */
export function indentJson(text) {
  if (!isJson(text)) return text;
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, MAX_INDENT)))}`;
  const parts = (text.match(TOKEN) ?? []).map((token) => {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + newline();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return newline() + token;
    }
    if (token === ",") return token + newline();
    return token === ":" ? ": " : token.replace(ESCAPE, readable);
  });
  return parts.join("");
}

/** Whether the text is JSON, or the start of a long body that the host has ended with "…". @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return /^(\[\s*)*\{\s*"/.test(text) && text.endsWith("…");
  }
}

/** Undoes an escape that only hinders reading, as Go writes for `<` and Python for `é`. @param {string} sequence */
function readable(sequence) {
  if (!/^\\u./.test(sequence)) return sequence;
  const character = JSON.parse(`"${sequence}"`);
  return READABLE.test(character) ? character : sequence;
}
