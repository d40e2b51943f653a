const ESCAPE = String.raw`\\(?:[tnrfv]|x[0-7][0-9a-fA-F]|[!-/:-@[-^\x60{-~])`;
const SHORTHAND = String.raw`\\[dDwWsS]`;
const MEMBER = String.raw`(?:${ESCAPE}|(?![\\\]]|\[:)[ -~])`;
/** The dash of a range joins two single characters. Elsewhere it must come first or last. */
const CLASS = String.raw`\[\^?(?!\])-?(?:(?!-)${MEMBER}(?:-${MEMBER})?|${SHORTHAND})*-?\]`;
const REPEAT = String.raw`\{(?:0|[1-9]\d*)(?:,(?:0|[1-9]\d*)?)?\}`;
const GROUP = String.raw`\((?:\?:|(?!\?))`;
/** The syntax that JavaScript and RE2 read alike on ASCII text. */
const TOKEN = new RegExp(String.raw`${CLASS}|${ESCAPE}|${SHORTHAND}|\\b|${REPEAT}|${GROUP}|(?![\\[({])[ -~]`, "gy");

/** Tokens that the two read differently on other text: JavaScript counts UTF-16 units and knows more spaces. */
const ASCII_ONLY = /^\.$|^\[\^|\\[DWsS]/;
const OTHER_TEXT = String.raw`[^\t\n -~]`;
const MAX_REPEATS = 1000;

/** An RE2 pattern that matches all that `regex` does, or `undefined` if it needs syntax that RE2 lacks. */
export function toRe2(regex: RegExp): string | undefined {
  const source = regex.source;
  const tokens = source.match(TOKEN) ?? [];
  if (tokens.join("") !== source || /\[\^\]/.test(source) || regex.flags.includes("v")) return undefined;
  if (repeatsIn(tokens) > MAX_REPEATS) return undefined;
  const flags = regex.flags.replace(/[^ims]/g, "");
  if (flags) return `(?${flags}:${source})|${OTHER_TEXT}`;
  return tokens.some((token) => ASCII_ONLY.test(token)) ? `${source}|${OTHER_TEXT}` : source;
}

/** The largest product of nested repeat counts, which RE2 limits. */
function repeatsIn(tokens: readonly string[]): number {
  const outer: number[] = [];
  let most = 1;
  let last = 1;
  for (const token of tokens) {
    if (token.startsWith("(")) {
      outer.push(most);
      most = 1;
    } else if (token === ")") {
      last = most;
      most = outer.pop() ?? 1;
    } else {
      last = token.startsWith("{") ? last * Math.max(1, ...(token.match(/\d+/g) ?? []).map(Number)) : 1;
    }
    most = Math.max(most, token.startsWith("(") ? 1 : last);
  }
  return most;
}
