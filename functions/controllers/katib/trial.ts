import { type Context, defineController, isConditionTrue, kinds, type ObjectMeta, type ObjectOf } from "kubelatch";
import { adoptIfOrphan } from "../common/restored.ts";
import { reportIgnored } from "../common/unsupported.ts";
import { JOB_KINDS, type JobKind, jobKindOf, primaryPods, requireDefaultConditions, requireStdOut } from "./jobs.ts";
import { objectiveValue, observe } from "./metrics.ts";
import { isChildOf, type Observation, Trial, UPSTREAM_MANAGERS } from "./resources.ts";
import { droppedFields } from "./spec.ts";
import { conditionsFor, eventReason, stateOf, timestamp } from "./state.ts";
import { trialFailure, trialState } from "./transitions.ts";

type Job = { metadata: ObjectMeta; status?: unknown };

const TAIL_LINES = 100_000;
const EVENTS: Record<string, string> = { Running: "JobRunning", Succeeded: "JobSucceeded", Failed: "JobFailed" };

/** Runs a job once, stores its metrics, and only then deletes it. */
export const trial = defineController({
  name: "katib-trial",
  for: Trial,
  owns: JOB_KINDS.map(({ resource }) => resource),
  uses: [
    { resource: kinds.Pod, verbs: ["list"] },
    { resource: kinds.Pod, verbs: ["get"], subresource: "log" },
  ],
  conditionTypes: ["Created", "Running", "Succeeded", "Failed", "MetricsUnavailable"],
  takeOver: UPSTREAM_MANAGERS,

  async reconcile(object, ctx) {
    const { spec } = object;
    const { name } = object.metadata;
    const kind = jobKindOf(spec.runSpec, "spec.runSpec");
    const title = `${kind.resource.kind} ${name}`;
    const found = await adoptIfOrphan(ctx, kind.resource, await ctx.get(kind.resource, name));
    let job: Job | undefined = found && isChildOf(found, object) ? found : undefined;

    if (ctx.status.completionTime) {
      if (!job || job.metadata.deletionTimestamp || spec.retainRun) return;
      await ctx.delete(kind.resource, job);
      ctx.event({ reason: "JobDeleted", message: `${title} is deleted` });
      return;
    }

    requireDefaultConditions(spec, kind, "spec");
    requireStdOut(spec.metricsCollector, "spec.metricsCollector");
    await reportIgnored(
      ctx,
      droppedFields(spec.runSpec, object.metadata).map((field) => `spec.runSpec.${field}`),
    );
    // A job that is gone may have finished, so only a Trial that never had one creates it.
    if (!ctx.status.startTime && !job) {
      const { labels, annotations } = spec.runSpec.metadata ?? {};
      job = await ctx.ensure(kind.resource, { metadata: { name, labels, annotations }, spec: spec.runSpec.spec });
      ctx.event({ reason: "JobCreated", message: `${title} is created` });
    }

    const observation = job && isConditionTrue(job, kind.success) ? await collect(object, job, kind, ctx) : undefined;
    const state = trialState({ job, success: kind.success, value: objectiveValue(spec.objective, observation) });
    const ended = state.type !== "Running";
    if (state.reason !== stateOf(ctx.conditions)?.reason) {
      const type = ended && state.type !== "Succeeded" ? "Warning" : "Normal";
      ctx.event({ type, reason: EVENTS[state.type] ?? state.reason, message: `${title}: ${state.message}` });
    }
    const now = timestamp(ctx.now());
    return {
      status: { startTime: ctx.status.startTime ?? now, completionTime: ended ? now : undefined, observation },
      conditions: conditionsFor("Trial", state, ctx.conditions, ctx.now()),
      // The next pass deletes the job, having read the result back.
      requeueAfter: ended && job && !spec.retainRun ? "1s" : undefined,
    };
  },

  onFailure(failure, { status, conditions, now }) {
    const state = status.completionTime ? undefined : trialFailure(failure, status.startTime !== undefined);
    return { reason: eventReason(failure), conditions: state && conditionsFor("Trial", state, conditions, now) };
  },
});

async function collect(
  { spec }: ObjectOf<typeof Trial>,
  job: Job,
  { podLabel }: JobKind,
  ctx: Context<typeof Trial>,
): Promise<Observation> {
  const pods = await ctx.list(kinds.Pod, { selector: { [podLabel]: job.metadata.name } });
  const logs: (string | undefined)[] = [];
  for (const pod of primaryPods(pods, job, spec)) {
    logs.push(await ctx.podLog(pod, { container: spec.primaryContainerName, tailLines: TAIL_LINES }));
  }
  return observe(spec.objective, logs.join("\n"));
}
