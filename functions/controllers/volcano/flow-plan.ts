import type { ObjectOf, StatusOf } from "kubelatch";
import { jobName } from "./names.ts";
import type { JobFlow, VolcanoJob } from "./resources.ts";
import { readDuration, timestamp } from "./time.ts";

export type Flow = ObjectOf<typeof JobFlow>;
export type FlowStatus = StatusOf<typeof JobFlow>;
export type Job = ObjectOf<typeof VolcanoJob>;
type Entry = NonNullable<FlowStatus["jobStatusList"]>[number];
type Phase = NonNullable<FlowStatus["state"]>["phase"];

const FAILED = ["Failed", "Terminated", "Aborted"];
const UNKNOWN = ["", "Restarting", "Aborting", "Aborted"];
/** The final phase that follows each transitional one. A Job that is deleted in transition never reports it. */
const HEADING_FOR: Record<string, string> = { Completing: "Completed", Terminating: "Terminated", Aborting: "Aborted" };

/** Whether a Job in this phase has ended. */
export const jobEnded = (phase = ""): boolean => phase === "Completed" || FAILED.includes(phase);

/** Whether the flow is in a state that it never leaves. */
export const flowEnded = (status: FlowStatus | undefined): boolean =>
  status?.state?.phase === "Succeed" || status?.state?.phase === "Failed";

/** The status that a flow has with these Jobs, and the steps to start. */
export function planFlow(flow: Flow, jobs: readonly Job[], now: Date): { status: FlowStatus; start: string[] } {
  const earlier = flow.status ?? {};
  if (flowEnded(earlier)) return { status: earlier, start: [] };

  const entries = new Map(earlier.jobStatusList?.map((entry) => [entry.name, entry]));
  // What is known of each Job: one that has ended stays known, and any other only while it exists.
  const known = new Map<string, NonNullable<FlowStatus["conditions"]>[string]>();
  for (const { name, state } of entries.values()) {
    if (jobEnded(state)) known.set(name, { ...earlier.conditions?.[name], phase: state });
  }
  for (const job of jobs.filter(({ metadata }) => !known.has(metadata.name))) {
    const { name, creationTimestamp: createTime } = job.metadata;
    const { runningDuration, taskStatusCount } = job.status ?? {};
    entries.set(name, entryFor(job, entries.get(name), timestamp(now)));
    known.set(name, { phase: phaseOf(job), createTime, runningDuration, taskStatusCount });
  }

  const { flows: steps } = flow.spec;
  const about = (step: string) => known.get(jobName(flow.metadata, step));
  const phases = steps.map(({ name }) => about(name)?.phase ?? "");
  const phase = nextPhase(earlier.state?.phase, phases);
  const ready = steps.filter(
    ({ name, dependsOn }) => !about(name) && dependsOn.targets.every((target) => about(target)?.phase === "Completed"),
  );

  const named = (...wanted: string[]): string[] | undefined =>
    unlessEmpty([...known.keys()].filter((name) => wanted.includes(known.get(name)?.phase ?? "")).sort());
  const status: FlowStatus = {
    state: { phase },
    pendingJobs: named("Pending"),
    runningJobs: named("Running"),
    completedJobs: named("Completed"),
    failedJobs: named("Failed"),
    terminatedJobs: named("Terminated"),
    unKnowJobs: named(...UNKNOWN),
    conditions: known.size > 0 ? Object.fromEntries(known) : undefined,
    jobStatusList: unlessEmpty([...entries.values()].sort((a, b) => (a.name < b.name ? -1 : 1))),
  };
  return { status, start: flowEnded(status) ? [] : ready.map(({ name }) => name) };
}

function nextPhase(from: Phase | undefined, steps: readonly string[]): Phase {
  if (steps.some((phase) => FAILED.includes(phase))) return "Failed";
  if (steps.every((phase) => phase === "Completed")) return "Succeed";
  return from === "Running" || steps.includes("Running") || steps.includes("Completed") ? "Running" : "Pending";
}

function phaseOf({ metadata, status }: Job): string | undefined {
  const phase = status?.state?.phase || undefined;
  return (phase && metadata.deletionTimestamp && HEADING_FOR[phase]) || phase;
}

function entryFor(job: Job, earlier: Entry | undefined, now: string): Entry {
  const { name, creationTimestamp } = job.metadata;
  const { runningDuration, retryCount = 0 } = job.status ?? {};
  const state = phaseOf(job);
  const history = earlier?.runningHistories ?? [];
  const changed = state !== undefined && state !== history.at(-1)?.state;
  const closed = history.map((period) => ({ ...period, endTimestamp: period.endTimestamp ?? now }));
  const end = runningDuration && jobEnded(state) && Date.parse(creationTimestamp) + readDuration(runningDuration);
  return {
    name,
    state,
    startTimestamp: creationTimestamp,
    endTimestamp: end ? timestamp(end) : undefined,
    restartCount: retryCount,
    runningHistories: unlessEmpty(changed ? [...closed, { state, startTimestamp: now }] : history),
  };
}

const unlessEmpty = <T>(list: T[]): T[] | undefined => (list.length > 0 ? list : undefined);
