import type { ConditionInput } from "kubelatch";
import type { Status } from "./resource.ts";

/** Upstream's types of condition. */
export const CONDITION_TYPES = [
  "Completed",
  "Failed",
  "RestartingJobSet",
  "StartupPolicyInProgress",
  "StartupPolicyCompleted",
  "Suspended",
] as const;

type ConditionType = (typeof CONDITION_TYPES)[number];

export interface JobSetEvent {
  type: "Normal" | "Warning";
  reason: string;
  message: string;
}

/** A JobSet's conditions as one decision changes them, with an event for each change. */
export class Conditions {
  readonly #byType: Map<string, ConditionInput>;
  readonly #events = new Map<string, JobSetEvent>();

  constructor(status: Status | undefined) {
    const ours = status?.conditions?.filter(({ type }) => CONDITION_TYPES.some((each) => each === type));
    this.#byType = new Map(ours?.map((condition) => [condition.type, condition]));
  }

  get list(): ConditionInput[] {
    return [...this.#byType.values()];
  }

  get events(): JobSetEvent[] {
    return [...this.#events.values()];
  }

  /** Makes a condition True. */
  raise(type: ConditionType, reason: string, message: string): void {
    const before = this.#byType.get(type);
    if (before?.status === "True" && before.reason === reason && before.message === message) return;
    this.#byType.set(type, { type, status: "True", reason, message });
    this.announce({ type: type === "Failed" || type === "RestartingJobSet" ? "Warning" : "Normal", reason, message });
  }

  /** Makes a condition False, if it is True. */
  lower(type: ConditionType, reason: string, message: string): void {
    if (this.#byType.get(type)?.status !== "True") return;
    this.#byType.set(type, { type, status: "False", reason, message });
    this.announce({ type: "Normal", reason, message });
  }

  /** Two conditions that change for one reason share an event. */
  announce(event: JobSetEvent): void {
    this.#events.set(event.reason, event);
  }
}
