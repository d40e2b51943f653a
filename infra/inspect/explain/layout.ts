import stringWidth from "string-width";
import wrapAnsi from "wrap-ansi";
import { printable, truncate } from "../../../shared/util/text.ts";
import { paint, type Style } from "../../terminal/paint.ts";

/** Text in one style. */
export type Span = string | [Style, string];

/** Longer text is cut to this many bytes. `-o json` has every message whole. */
const LONGEST_MESSAGE = 700;

/**
 * Wraps `spans` into lines of at most `width` columns. The first starts with `lead`, the rest with `hangingIndent`.
 * All printed text passes through here, and is made safe for a terminal before it is measured.
 */
export function wrapSpans(width: number, lead: string, hangingIndent: string, ...spans: Span[]): string[] {
  const lines: string[] = [];
  let line = lead;
  let used = lead.length;
  let gap = "";
  const room = Math.max(10, width - hangingIndent.length);
  const pieces = (word: string): string[] =>
    word.startsWith(" ") || stringWidth(word) <= room ? [word] : wrapAnsi(word, room, { hard: true }).split("\n");
  for (const span of spans) {
    const [style, raw] = typeof span === "string" ? [undefined, span] : span;
    const text = printable(truncate(raw.replace(/[\r\n\t]+/g, " "), LONGEST_MESSAGE));
    for (const word of (text.match(/ +|[^ ]+/g) ?? []).flatMap(pieces)) {
      if (word.startsWith(" ")) {
        gap += word;
        continue;
      }
      const columns = stringWidth(word);
      if (used + gap.length + columns > width && line !== lead) {
        lines.push(line);
        line = hangingIndent;
        used = hangingIndent.length;
        gap = "";
      }
      line += gap + (style ? paint(style, word) : word);
      used += gap.length + columns;
      gap = "";
    }
  }
  return [...lines, line];
}

/** Pads each text to the widest of them, though one long text does not push the rest aside. */
export function column(texts: string[], most: number): (text: string) => string {
  const width = Math.max(0, ...texts.map((text) => stringWidth(text)).filter((length) => length <= most));
  return (text) => text + " ".repeat(Math.max(0, width - stringWidth(text)) + 2);
}
