export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** A copy of `value` as it would be on the wire. With `dropNulls`, a null field is left out like an undefined one. */
export function toJson<T>(value: T, { dropNulls = false } = {}): T {
  return JSON.parse(JSON.stringify(value), dropNulls ? (_key, item) => item ?? undefined : undefined);
}
