import { isObject } from "../../../shared/util/json.ts";

/** The states that need nobody's attention. `exists` is for an object whose status says nothing about readiness. */
const SETTLED = ["ready", "finished", "exists"] as const;
/** The states that may not clear by themselves. */
const NEEDS_ATTENTION = ["stalled", "retrying", "blocked", "unseen"] as const;

export type State =
  (typeof SETTLED)[number] | (typeof NEEDS_ATTENTION)[number] | "progressing" | "suspended" | "failed" | "deleting";

/** The health of one object, without regard to its children. */
export interface Health {
  state: State;
  detail: string;
  /** The field manager that has yet to report, where it is not the one of `observedGeneration`. */
  awaits?: string;
}

export const isSettled = ({ state }: Health): boolean => SETTLED.some((each) => each === state);
export const needsAttention = ({ state }: Health): boolean => NEEDS_ATTENTION.some((each) => each === state);

/** A field as text. A CRD with no schema lets any value in. */
export function textOf(value: unknown): string {
  if (value === undefined || value === null) return "";
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** The value at a path, or `undefined` where the object has another shape. */
export function valueAt(value: unknown, ...path: string[]): unknown {
  return path.reduce((inner, field) => (isObject(inner) ? inner[field] : undefined), value);
}

/** `Reason: message`, or whichever of them there is. */
export function causeOf(source: unknown): string {
  return [valueAt(source, "reason"), valueAt(source, "message")].map(textOf).filter(Boolean).join(": ");
}
