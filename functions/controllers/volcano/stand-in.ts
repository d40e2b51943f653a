import { defineController, kinds } from "kubelatch";
import { inBatches } from "../common/batches.ts";
import { ownedOrRestored } from "../common/restored.ts";
import { reportIgnored } from "../common/unsupported.ts";
import { jobEnded } from "./flow-plan.ts";
import { StandInJob } from "./resources.ts";
import { checkJob, podsOf, standInStatus } from "./stand-in-plan.ts";

/**
 * Runs Volcano Jobs as plain pods, on a cluster that has no Volcano.
 * Never run it beside Volcano's own Job controller: the two would fight over every Job.
 */
export const volcanoJobStandIn = defineController({
  name: "volcano-job-stand-in",
  for: StandInJob,
  owns: [kinds.Pod],
  uses: [{ resource: StandInJob, verbs: ["delete"] }],

  async reconcile(job, ctx) {
    const over = jobEnded(job.status?.state?.phase);
    if (!over) await reportIgnored(ctx, checkJob(job));
    const { pending = 0, running = 0, succeeded = 0, failed = 0 } = job.status ?? {};
    const pods = await ownedOrRestored(ctx, kinds.Pod, {
      expected: pending + running + succeeded + failed,
      selector: { "volcano.sh/job-name": job.metadata.name },
    });
    const wanted = new Map(podsOf(job).map((pod) => [pod.metadata.name, pod]));
    const current = pods.filter(({ metadata }) => wanted.has(metadata.name));
    const status = standInStatus(job, current, ctx.now());
    await ctx.saveStatus(status);

    const ended = jobEnded(status.state?.phase);
    const spare = pods.filter((pod) =>
      ended ? !["Succeeded", "Failed"].includes(pod.status?.phase ?? "") : !wanted.has(pod.metadata.name),
    );
    await inBatches(spare, (pod) => ctx.delete(kinds.Pod, pod));
    if (!ended) {
      for (const { metadata } of current) wanted.delete(metadata.name);
      await inBatches([...wanted.values()], (pod) => ctx.ensure(kinds.Pod, pod));
    }

    const ttl = job.spec.ttlSecondsAfterFinished;
    if (!ended || ttl === undefined) return undefined;
    const expiry = new Date(Date.parse(status.state?.lastTransitionTime ?? "") + ttl * 1000);
    return expiry > ctx.now() ? { requeueAt: expiry } : ctx.delete(StandInJob, job);
  },

  onFailure({ terminal, reason, message }, { status }) {
    if (!terminal || jobEnded(status.state?.phase)) return undefined;
    return { status: { ...status, state: { phase: "Pending", ...status.state, reason, message } } };
  },
});
