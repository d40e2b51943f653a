import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { toJson } from "../../shared/util/json.ts";
import { keeps, type Structural } from "./structural.ts";

type Schema = z.core.$ZodType;

/** `undefined` if zod cannot tell at once: the schema is asynchronous, or code in it threw. */
export function tryParse(schema: Schema, value: unknown): z.ZodSafeParseResult<unknown> | undefined {
  try {
    return z.safeParse(schema, value);
  } catch {
    return undefined;
  }
}

export function isRequired(field: Schema): boolean {
  return tryParse(z.object({ field }), {})?.success === false;
}

/**
 * The node's default, if storing it changes nothing for the controller. zod does not parse a default but does parse
 * what is stored, so one that is invalid, or is the output of a transform, is left for zod to fill in.
 */
export function storableDefault(field: Schema, node: Structural): unknown {
  if (node.default === undefined || node.default === null) return undefined;
  let stored: unknown;
  try {
    stored = toJson(node.default);
  } catch {
    return undefined;
  }
  const holder = z.object({ field });
  const absent = tryParse(holder, {});
  const present = tryParse(holder, { field: structuredClone(stored) });
  const same = absent?.success && present?.success && isDeepStrictEqual(absent.data, present.data);
  return same && stored !== null && keeps(node, stored) ? stored : undefined;
}

/** Differs from now in every unit from the year down to the millisecond. */
const LATER = ((400 * 24 + 1) * 3600 + 61) * 1000 + 1;

/** Whether `read` gives different values. Two calls in a row see one time, so the clock is moved for the second. */
export function varies(read: () => unknown): boolean {
  const first = read();
  const clock = Date;
  const now = (): number => clock.now() + LATER;
  globalThis.Date = new Proxy(clock, {
    construct: (target, parts) => Reflect.construct(target, parts.length > 0 ? parts : [now()]),
    get: (target, key) => (key === "now" ? now : Reflect.get(target, key)),
  });
  try {
    return !isDeepStrictEqual(first, read());
  } finally {
    globalThis.Date = clock;
  }
}
