import { inspect } from "node:util";

/** A message for anything that can be thrown, with the causes that it does not already mention. */
export function messageOf(thrown: unknown): string {
  try {
    return describe(thrown, 0);
  } catch {
    return "something was thrown that cannot be shown as text";
  }
}

function describe(thrown: unknown, depth: number): string {
  if (typeof thrown === "string") return thrown;
  if (!(thrown instanceof Error)) return inspect(thrown, { depth: 2, breakLength: Number.POSITIVE_INFINITY });
  const message = String(thrown.message || thrown.name);
  // A connection that fails on each of a name's addresses has no message or cause of its own.
  const inner: unknown = thrown instanceof AggregateError ? (thrown.cause ?? thrown.errors[0]) : thrown.cause;
  if (inner === undefined || depth >= 3) return message;
  const cause = describe(inner, depth + 1);
  return message.includes(cause) ? message : `${message}: ${cause}`;
}

export function stackOf(thrown: unknown): string | undefined {
  try {
    return thrown instanceof Error ? thrown.stack : undefined;
  } catch {
    return undefined;
  }
}

/** Cuts `text` to at most `bytes` of UTF-8, between characters, and marks the cut. */
export function truncate(text: string, bytes: number): string {
  // The round trip also replaces lone surrogates, as the API server would.
  const encoded = Buffer.from(text);
  if (encoded.length <= bytes) return encoded.toString();
  return `${new TextDecoder().decode(encoded.subarray(0, bytes - 3), { stream: true })}...`;
}

/** Shortens `text` to about `length` characters by cutting out its middle, since a cause comes at the end. */
export function abridge(text: string, length: number): string {
  if (text.length <= length) return text;
  const kept = Math.floor(length / 2) - 20;
  const abridged = `${text.slice(0, kept)} [${text.length - 2 * kept} characters left out] ${text.slice(-kept)}`;
  // The round trip replaces half a surrogate pair, and lets go of the long text that a slice would keep in memory.
  return Buffer.from(abridged).toString();
}

/** Spells out control and text-direction characters, so that text from a cluster cannot drive a terminal. */
export function printable(text: string): string {
  return text.replaceAll("\n", "\\n").replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, unicodeEscape);
}

/** One UTF-16 code unit as JSON and JavaScript escape it, such as `\u001b`. */
export function unicodeEscape(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
