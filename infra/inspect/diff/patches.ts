import { isDeepStrictEqual } from "node:util";
import { ApiError } from "../../../shared/kube/errors.ts";
import { isObject, type JsonObject } from "../../../shared/util/json.ts";

/** `value` after a merge patch. */
export function mergePatched(value: unknown, patch: unknown): unknown {
  if (!isObject(patch)) return patch;
  const fields = new Map(Object.entries(isObject(value) ? value : {}));
  for (const [field, change] of Object.entries(patch)) {
    if (change === null) fields.delete(field);
    else if (change !== undefined) fields.set(field, mergePatched(fields.get(field), change));
  }
  return Object.fromEntries(fields);
}

export interface Step {
  op: string;
  path: string;
  value?: unknown;
}

/** `object` after one of the JSON patches that a pass sends, which test, set and remove parts of the metadata. */
export function jsonPatched<T>(object: T, steps: Step[]): T {
  const copy = structuredClone(object);
  for (const { op, path, value } of steps) {
    const fields = path.split("/").slice(1);
    const last = fields.pop() ?? "";
    const parent = fields.reduce((at, field) => (at[field] ?? {}) as JsonObject, copy as JsonObject);
    if (op === "remove" && Array.isArray(parent)) parent.splice(Number(last), 1);
    else if (op === "add" || op === "replace") parent[last] = value;
    else if (op !== "test") throw new Error(`a dry run cannot follow a JSON patch that does ${op} on ${path}`);
    else if (!isDeepStrictEqual(parent[last] ?? null, value)) throw new ApiError(422, `the test of ${path} failed`);
  }
  return copy;
}
