import { type Context, kinds } from "kubelatch";
import { inBatches } from "../common/batches.ts";
import { jobName } from "./names.ts";
import type { Job, JobSet, JobSetObject } from "./resource.ts";
import { resumeFromBackup } from "./restored.ts";
import { hasNamed } from "./spec.ts";

export interface Observed {
  /** This very JobSet's Jobs, of any attempt. */
  jobs: Job[];
  /** The names that someone else's Jobs hold. */
  taken: Set<string>;
}

/** For each replicated Job, the name after its last. A Job of ours there shows that `replicas` was lowered. */
export const namesAfterLastReplica = (jobset: JobSetObject): string[] =>
  jobset.spec.replicatedJobs.map(({ name, replicas }) => jobName(jobset, name, replicas));

/** Reads the Jobs by name, which costs the same in any namespace. It lists only after an edit or a takeover. */
export async function observe(jobset: JobSetObject, ctx: Context<typeof JobSet>): Promise<Observed> {
  const { replicatedJobs } = jobset.spec;
  const beyond = namesAfterLastReplica(jobset);
  const names = replicatedJobs.flatMap(({ name, replicas }) =>
    Array.from({ length: replicas }, (_, index) => jobName(jobset, name, index)),
  );
  const read = await inBatches([...names, ...beyond], (name) => ctx.get(kinds.Job, name));
  const existing = read.filter((job) => job !== undefined);
  const found = await resumeFromBackup(jobset, existing, ctx);
  const isOurs = ({ metadata }: Job): boolean =>
    metadata.ownerReferences?.some(({ uid, controller }) => controller && uid === jobset.metadata.uid) ?? false;
  const jobs = found.filter(isOurs);

  const removed = jobset.status?.replicatedJobsStatus?.some(({ name }) => !hasNamed(replicatedJobs, name));
  const lowered = jobs.some(({ metadata }) => beyond.includes(metadata.name) && !metadata.deletionTimestamp);
  // Upstream's Jobs lack the label by which the watcher sees them, and `owned` adds it.
  const inherited = jobs.some(({ metadata }) => !metadata.labels?.["kubelatch.dev/owner-uid"]);
  const ours = removed || lowered || inherited ? await ctx.owned(kinds.Job) : jobs;
  const uids = new Set(ours.map(({ metadata }) => metadata.uid));
  const strangers = found.filter(({ metadata }) => !uids.has(metadata.uid));
  return { jobs: ours, taken: new Set(strangers.map(({ metadata }) => metadata.name)) };
}
