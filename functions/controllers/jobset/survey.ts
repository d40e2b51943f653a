import { isConditionTrue } from "kubelatch";
import { jobName, PREFIX } from "./names.ts";
import type { Counters, Job, JobSetObject } from "./resource.ts";
import { succeededBeforeRestore } from "./restored.ts";
import type { ReplicatedJob } from "./spec.ts";

/** One replicated Job in the current attempt. */
export interface Squad {
  spec: ReplicatedJob;
  jobs: Job[];
  /** The indexes at which we have no Job at all, not even one on its way out. */
  vacant: number[];
  counters: Counters;
}

export interface Survey {
  squads: Squad[];
  /** Jobs of an earlier attempt, and those that the spec no longer names. */
  stale: Job[];
}

export const isFinished = (job: Job): boolean => isConditionTrue(job, "Complete") || isConditionTrue(job, "Failed");

/** Whether its end is certain. The Job controller says so first, and finishes it once its pods have stopped. */
export const isDecided = (job: Job): boolean =>
  isFinished(job) || isConditionTrue(job, "SuccessCriteriaMet") || isConditionTrue(job, "FailureTarget");

/** Sorts a JobSet's Jobs. One that is being deleted counts for nothing, as the deletion may be what fails it. */
export function survey(jobset: JobSetObject, owned: readonly Job[]): Survey {
  const restarts = jobset.status?.restarts ?? 0;
  const isOld = (job: Job): boolean => Number(job.metadata.labels?.[`${PREFIX}restart-attempt`]) < restarts;
  const byName = new Map(owned.map((job) => [job.metadata.name, job]));
  const notRestored = succeededBeforeRestore(jobset);
  const current = new Set<Job>();
  const squads = jobset.spec.replicatedJobs.map((spec): Squad => {
    const places = Array.from({ length: spec.replicas }, (_, index) => byName.get(jobName(jobset, spec.name, index)));
    const ofThisAttempt = places.filter((job) => !!job).filter((job) => !isOld(job));
    for (const job of ofThisAttempt) current.add(job);
    const jobs = ofThisAttempt.filter((job) => !job.metadata.deletionTimestamp);
    const empty = places.flatMap((job, index) => (job ? [] : index));
    const vacant = empty.filter((index) => !notRestored.has(jobName(jobset, spec.name, index)));
    const counters = count(spec.name, jobs);
    counters.succeeded += empty.length - vacant.length;
    return { spec, jobs, vacant, counters };
  });
  return { squads, stale: owned.filter((job) => !current.has(job)) };
}

function count(name: string, jobs: Job[]): Counters {
  const unfinished = jobs.filter((job) => !isFinished(job));
  return {
    name,
    ready: unfinished.filter(isReady).length,
    succeeded: jobs.filter((job) => isConditionTrue(job, "Complete")).length,
    failed: jobs.filter((job) => isConditionTrue(job, "Failed")).length,
    active: unfinished.filter((job) => job.status?.active).length,
    suspended: unfinished.filter((job) => job.spec?.suspend).length,
  };
}

function isReady({ spec, status }: Job): boolean {
  const parallelism = spec?.parallelism ?? 1;
  return (status?.ready ?? 0) + (status?.succeeded ?? 0) >= Math.min(parallelism, spec?.completions ?? parallelism);
}
