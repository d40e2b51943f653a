import type { Duration } from "../util/duration.ts";

/** A condition as a controller gives it. kubelatch keeps the transition time. */
export interface ConditionInput {
  type: string;
  status: boolean | "True" | "False" | "Unknown";
  /** A CamelCase word for programs. */
  reason: string;
  message?: string;
  lastTransitionTime?: string;
  observedGeneration?: number;
}

/** Fields that an external API adds to its conditions, such as `lastUpdateTime`, are passed on. */
type AnyCondition = ConditionInput | (ConditionInput & Record<string, unknown>);

/** What a pass has to say. */
export type Result<Status = unknown> = {
  /** All that this controller owns: a field left out is dropped. No `status` at all keeps the earlier one. */
  status?: Status;
  /** The controller's other conditions, under the same rule as `status`. */
  conditions?: readonly AnyCondition[];
  /** All is well, but not finished. */
  pending?: { reason: string; message: string };
  /** Look again within this time. */
  requeueAfter?: Duration | undefined;
  /** Look again at this time, and no sooner unless something changes. Beside `requeueAfter`, the earlier wins. */
  requeueAt?: Date | undefined;
};
