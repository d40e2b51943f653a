import { createHash } from "node:crypto";

/** 128 bits of SHA-256 over the parts, as hex. Stored formats depend on it, so it never changes. */
export function hash(...parts: unknown[]): string {
  return createHash("sha256").update(JSON.stringify(parts)).digest("hex").slice(0, 32);
}
