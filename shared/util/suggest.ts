import { distance } from "fastest-levenshtein";
import { printable } from "./text.ts";

/** ` Did you mean "x"?` for the choice that `word` is a likely typo of, or nothing if none is close. */
export function suggest(word: string, choices: Iterable<string>): string {
  // Two letters that changed places count as two edits.
  let limit = word.length < 4 ? 1 : Math.min(3, Math.max(2, Math.floor(word.length / 3)));
  let best: string | undefined;
  for (const choice of choices) {
    const edits = distance(word.toLowerCase(), choice.toLowerCase());
    if (edits > limit || edits >= choice.length) continue;
    best = choice;
    limit = edits - 1;
  }
  return best === undefined ? "" : ` Did you mean "${printable(best)}"?`;
}
