import { RE2JS } from "re2js";

// RE2 takes time linear in the text, times the size of the compiled pattern. These limits bound that size.
const MAX_LENGTH = 512;
const MAX_INSTRUCTIONS = 10_000;

/** What is wrong with the first unusable one of a JobSet's message patterns, if any is. */
export function faultInPatterns(patterns: readonly string[]): { pattern: string; fault: string } | undefined {
  let size = 0;
  for (const pattern of patterns) {
    if (pattern.length > MAX_LENGTH) return { pattern, fault: `must be at most ${MAX_LENGTH} characters` };
    try {
      size += RE2JS.compile(pattern).programSize();
    } catch (error) {
      return { pattern, fault: `must be an RE2 pattern (${(error as Error).message})` };
    }
    if (size > MAX_INSTRUCTIONS) return { pattern, fault: "makes the patterns too large: use smaller repeat counts" };
  }
  return undefined;
}

/** A test of whether any of these patterns is found in a message. With no patterns, every message passes. */
export function matcherOf(patterns: readonly string[]): (message: string) => boolean {
  const compiled = patterns.map((pattern) => RE2JS.compile(pattern));
  return (message) => compiled.length === 0 || compiled.some((pattern) => pattern.matcher(message).find());
}
