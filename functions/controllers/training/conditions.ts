import type { JobCondition } from "./spec.ts";

/** The conditions that show a failing pass. The next good one removes them. */
export const FAILURE_CONDITIONS = ["Stalled", "Reconciling"];
export const CONDITION_TYPES = [
  "Created",
  "Running",
  "Restarting",
  "Suspended",
  "Succeeded",
  "Failed",
  ...FAILURE_CONDITIONS,
];

export type Change = Required<Pick<JobCondition, "type" | "status" | "reason" | "message">>;

/** The conditions that each one removes when it becomes True. */
const REMOVES: Record<string, string[]> = {
  Running: ["Restarting"],
  Restarting: ["Running"],
  Suspended: ["Restarting"],
  Succeeded: ["Restarting"],
  Failed: ["Restarting"],
};
const STOPS_RUNNING = ["Suspended", "Succeeded", "Failed"];

/** A time as Kubernetes stores it. */
export function timestamp(time: Date): string {
  return time.toISOString().replace(/\.\d+Z$/, "Z");
}

export function findTrue(conditions: readonly JobCondition[] = [], ...types: string[]): JobCondition | undefined {
  return conditions.find(({ type, status }) => status === "True" && types.includes(type));
}

export function without(conditions: readonly JobCondition[], types: readonly string[]): JobCondition[] {
  return conditions.filter(({ type }) => !types.includes(type));
}

/** A changed condition moves to the end, which is the one that `kubectl get` shows. An unchanged one is left alone. */
export function withCondition(conditions: readonly JobCondition[], change: Change, now: Date): JobCondition[] {
  const before = conditions.find(({ type }) => type === change.type);
  if (before?.status === change.status && before.reason === change.reason) return [...conditions];
  const holds = change.status === "True";
  let rest = without(conditions, [change.type, ...((holds && REMOVES[change.type]) || [])]);
  if (holds && STOPS_RUNNING.includes(change.type) && findTrue(rest, "Running")) {
    rest = withCondition(rest, { ...change, type: "Running", status: "False" }, now);
  }
  const lastUpdateTime = timestamp(now);
  const since = before?.status === change.status ? before.lastTransitionTime : undefined;
  return [...rest, { ...change, lastUpdateTime, lastTransitionTime: since ?? lastUpdateTime }];
}
