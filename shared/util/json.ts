export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** A copy of `value` as it would be on the wire. With `dropNulls`, a null field is left out like an undefined one. */
export function toJson<T>(value: T, { dropNulls = false } = {}): T {
  return JSON.parse(JSON.stringify(value), dropNulls ? (_key, item) => item ?? undefined : undefined);
}

/** A path such as `spec.ports[0].name`. */
export function formatPath(path: readonly PropertyKey[]): string {
  const steps = path.map((step) => (typeof step === "number" ? `[${step}]` : `.${String(step)}`));
  return steps.join("").replace(/^\./, "");
}

/** A copy of `value` without the fields that hold an empty object or list, or nothing but those. */
export function withoutEmpties(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutEmpties);
  if (!isObject(value)) return value;
  const fields = Object.entries(value).map(([field, item]) => [field, withoutEmpties(item)] as const);
  const isEmpty = (item: unknown): boolean =>
    typeof item === "object" && item !== null && Object.keys(item).length === 0;
  return Object.fromEntries(fields.filter(([, item]) => item !== undefined && !isEmpty(item)));
}
