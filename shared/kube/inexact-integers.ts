import { formatPath, isObject, type JsonPath, valueAt, visit } from "../util/json.ts";

// Kubernetes stores 64-bit integers, and JSON.parse rounds those above 2^53 silently. This module remembers
// where a reply held one, so that a pass can refuse to act on the rounded value.

/** An integer in an object from the API server that JavaScript cannot be trusted to carry. */
export interface InexactInteger {
  path: JsonPath;
  /** As the server sent it. */
  digits: string;
  /** As it was parsed. */
  value: number;
}

/** 2^53 has 16 digits, so JSON with no such run of digits needs no closer look. */
export const MANY_DIGITS = /\d{16}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** By the object's metadata, which a shallow copy of the object shares. */
const recorded = new WeakMap<object, InexactInteger[]>();

/**
 * Whether a number may be a rounded 64-bit integer. Beyond that range the API server keeps a float too. A number of
 * at most 15 significant digits, such as 1e18, is written out as it was written in.
 */
export function mayBeRounded(value: number): boolean {
  const size = Math.abs(value);
  return size > Number.MAX_SAFE_INTEGER && size <= 2 ** 63 && Number(value.toPrecision(15)) !== value;
}

/** Records the inexact integers of the object, or of each item of the list, that `text` was parsed into. */
export function recordInexactIntegers(body: unknown, text: string): void {
  if (!MANY_DIGITS.test(text)) return;
  const quoted = text.replace(STRING_OR_NUMBER, (token) => (isInexact(token) ? `"${token}"` : token));
  if (quoted.length === text.length) return;
  const exactObjects = objectsIn(JSON.parse(quoted));
  objectsIn(body).forEach((object, index) => {
    if (!isObject(object) || !isObject(object.metadata)) return;
    recorded.set(object.metadata, differences(object, exactObjects[index]));
  });
}

export function inexactIntegersOf(object: unknown): InexactInteger[] {
  if (!isObject(object) || !isObject(object.metadata)) return [];
  return recorded.get(object.metadata) ?? [];
}

/** The items of a list, or else the reply itself. */
export function objectsIn(body: unknown): unknown[] {
  const isList = isObject(body) && String(body.kind).endsWith("List") && Array.isArray(body.items);
  return isList ? (body.items as unknown[]) : [body];
}

export function describeInexact(path: readonly PropertyKey[], digits: string): string {
  return `${formatPath(path)}: ${digits} is beyond 2^53, where JavaScript rounds integers. Keep it in a string`;
}

function isInexact(token: string): boolean {
  if (!/^-?\d{16,}$/.test(token)) return false;
  const value = Number(token);
  return String(value) !== token || mayBeRounded(value);
}

/** `exact` is `parsed` with strings in place of its inexact integers. */
function differences(parsed: unknown, exact: unknown): InexactInteger[] {
  const found: InexactInteger[] = [];
  visit(parsed, (value, path) => {
    const digits = valueAt(exact, path);
    if (typeof value === "number" && typeof digits === "string") found.push({ path, digits, value });
  });
  return found;
}
