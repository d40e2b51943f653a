import { hash as digest } from "node:crypto";

/** 128 bits of SHA-256 over the parts, as hex. Stored formats depend on it, so it never changes. */
export function hash(...parts: unknown[]): string {
  return digest("sha256", JSON.stringify(parts)).slice(0, 32);
}
