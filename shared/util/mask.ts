import { inspect } from "node:util";
import { unicodeEscape } from "./text.ts";

/** What stands in for a secret value. */
export const MASK = "***";

/** Text of this length is masked wherever it occurs. Shorter text is masked only as a whole word. */
export const DISTINCTIVE_LENGTH = 8;
/** Text shorter than this, such as `1`, is masked only between quotes, or little else would be readable. */
const WORD_LENGTH = 4;
/** Printing a value byte by byte takes several times its size, so only values up to this size are looked for so. */
const LONGEST_BYTE_LIST = 4096;
/** A refusal quotes the JSON of a Secret, whose last-applied annotation is JSON again. */
const DEEPEST_QUOTING = 3;

/** The forms that a value takes in messages: as it is, encoded, escaped, or one line of it. */
export function spellingsOf(bytes: Buffer): string[] {
  const text = bytes.toString().trim();
  const lines = text.split("\n").map((line) => line.trim());
  const pieces = new Set([text, ...lines.filter(isDistinctive)]);
  const trimmed = Buffer.from(text);
  const partial = [...base64Within(bytes), ...base64Within(trimmed), ...byteLists(bytes), ...byteLists(trimmed)];
  const spellings = new Set([
    bytes.toString("base64"),
    trimmed.toString("base64"),
    trimmed.toString("base64url"),
    encodeURIComponent(trimmed.toString("base64")),
    ...urlForms(text),
    ...partial.filter(isDistinctive),
    ...[...pieces].flatMap(quotedForms),
  ]);
  spellings.delete("");
  return [...spellings];
}

function isDistinctive(text: string): boolean {
  return text.length >= DISTINCTIVE_LENGTH;
}

/** The text in a URL. Each part of one, and each language, escapes other characters. */
function urlForms(text: string): string[] {
  const percent = (character: string): string => `%${character.charCodeAt(0).toString(16).toUpperCase()}`;
  const strict = encodeURIComponent(text).replace(/[!'()*]/g, percent);
  const { password, search } = Object.assign(new URL("http://host"), { password: text, search: `?${text}` });
  const inForm = new URLSearchParams({ "": text }).toString().slice(1);
  const forms = [encodeURIComponent(text), encodeURI(text), strict, strict.replaceAll("%20", "+"), password, inForm];
  const lowerCase = forms.map((form) => form.replace(/%../g, (sequence) => sequence.toLowerCase()));
  return [...forms, ...lowerCase, search.slice(1)];
}

/** The base64 characters that depend on `bytes` alone, at each of their three alignments in a longer text. */
function base64Within(bytes: Buffer): string[] {
  return [0, 1, 2].map((offset) => {
    const shifted = Buffer.concat([Buffer.alloc(offset), bytes]);
    return shifted.toString("base64").slice(Math.ceil((offset * 4) / 3), Math.floor((shifted.length * 4) / 3));
  });
}

/** How Go and Node print bytes: `104 105`, `104,105`, `0x68, 0x69`, `68 69` and `6869`. */
function byteLists(bytes: Buffer): string[] {
  if (bytes.length < WORD_LENGTH || bytes.length > LONGEST_BYTE_LIST) return [];
  const goSyntax = Array.from(bytes, (byte) => `0x${byte.toString(16)}`).join(", ");
  const hex = bytes.toString("hex");
  return [bytes.join(" "), bytes.join(","), goSyntax, hex.replace(/..(?!$)/g, "$& "), hex];
}

/** The text as JSON, Go, PHP, Python and the console quote it. */
function quotedForms(text: string): string[] {
  const printed = inspect(text, { breakLength: Number.POSITIVE_INFINITY, maxStringLength: null }).slice(1, -1);
  const forms = new Set([text]);
  for (let depth = 0; depth < DEEPEST_QUOTING; depth++) {
    for (const form of [...forms]) {
      const json = JSON.stringify(form).slice(1, -1);
      const goJson = json.replace(/[<>&]/g, unicodeEscape);
      const goString = json.replaceAll("\\u00", "\\x");
      forms.add(json).add(goJson).add(goString);
    }
  }
  const json = JSON.stringify(text).slice(1, -1);
  return [...forms, printed, json.replaceAll("/", "\\/"), json.replace(/[^ -~]/g, unicodeEscape)];
}

/** Replaces each of `spellings` in `text`. All are found before any is replaced, since they may overlap. */
export function maskText(text: string, spellings: Iterable<string>): string {
  let hidden: Uint8Array | undefined;
  for (const spelling of spellings) {
    const prefix = spelling.slice(0, DISTINCTIVE_LENGTH);
    for (let start = text.indexOf(prefix); start >= 0; ) {
      let end = start + prefix.length;
      while (end - start < spelling.length && text[end] === spelling[end - start]) end++;
      const found = isOccurrence(text, start, end, spelling);
      if (found) {
        hidden ??= new Uint8Array(text.length + 1);
        hidden.fill(1, start, end);
      }
      start = text.indexOf(prefix, found ? end : start + 1);
    }
  }
  if (!hidden) return text;

  let masked = "";
  let shownFrom = 0;
  for (let start = hidden.indexOf(1); start >= 0; start = hidden.indexOf(1, shownFrom)) {
    masked += text.slice(shownFrom, start) + MASK;
    shownFrom = hidden.indexOf(0, start);
  }
  return masked + text.slice(shownFrom);
}

/** Whether `text`, which matches the beginning of `spelling` from `start` to `end`, gives the value away there. */
function isOccurrence(text: string, start: number, end: number, spelling: string): boolean {
  const before = text.slice(Math.max(start - 3, 0), start);
  const after = text.slice(end, end + 8);
  const cutShort = end - start < spelling.length;
  if (cutShort) return /^["']?(\.\.|…)/.test(after);
  if (isDistinctive(spelling)) return true;
  if (spelling.length < WORD_LENGTH) return /["']$/.test(before) && /^\\*["']/.test(after);
  // An escape, such as \n or %3A, ends in a letter or digit but still separates words.
  return /(^|[^a-z0-9]|\\[nrt]|%\w\w)$/i.test(before) && !/^[a-z0-9]/i.test(after);
}
