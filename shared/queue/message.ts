import type { Key } from "../reconcile/common/outcome.ts";
import type { Carrier } from "./trace-context.ts";

/** The length at which a `source` is cut. */
export const MOST_SOURCE = 320;

/** "Look at this key." It carries no state, so losing, repeating or reordering one costs only time. */
export interface Message extends Key, Carrier {
  /** `changed` names an object of a watched `resource` instead, which a worker maps to the keys that it concerns. */
  type: "wake" | "changed";
  resource?: string | undefined;
  /** What woke it, for logs: `start`, `change`, `child`, `reference`, `resync`, `timer`, `retry`, `again` or `resent`. */
  cause: string;
  /** The child or watched object whose change it was, as `Kind/name`, for logs. */
  source?: string | undefined;
  /** How many passes have failed in a row. */
  attempt?: number | undefined;
  /** The epoch time of the timer that this was, and whether running sooner is forbidden. */
  due?: number | undefined;
  exact?: boolean | undefined;
  /** Only this build of the app counts as having looked. */
  build?: string | undefined;
  /** The epoch time at which a worker first left it for another. */
  since?: number | undefined;
}

/** Messages of one group are handled one at a time. */
export function groupOf({ controller, resource, namespace = "", name }: Message): string {
  return `${controller}${resource ? `@${resource}` : ""}/${namespace}/${name}`;
}
