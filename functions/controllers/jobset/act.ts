import { type Context, kinds } from "kubelatch";
import { inBatches } from "../common/batches.ts";
import { adoptIfOrphan } from "../common/restored.ts";
import { claimsFor, serviceFor } from "./children.ts";
import type { Plan } from "./decide.ts";
import { namesAfterLastReplica } from "./observe.ts";
import type { JobSet, JobSetObject } from "./resource.ts";

type Ctx = Context<typeof JobSet>;

const { Job, PersistentVolumeClaim, Service } = kinds;
const propagation = "Foreground";

/** Brings the children in line with a plan. Creating comes last, so that a refusal cannot hold up a suspension. */
export async function act(jobset: JobSetObject, plan: Plan, taken: Set<string>, ctx: Ctx): Promise<void> {
  // A pass looks for surplus Jobs only if it finds the first of them, so that one is deleted last.
  for (const jobs of withNamedLast(new Set(namesAfterLastReplica(jobset)), plan.discard)) {
    await inBatches(jobs, (job) => ctx.delete(Job, job, { propagation }));
  }
  await inBatches(plan.stop, (job) => ctx.delete(Job, job, { propagation, ifUnchanged: job }));
  await inBatches(plan.suspend, (job) => ctx.patch(Job, job, { spec: { suspend: true } }, { ifUnchanged: job }));
  await inBatches(plan.resume, async ({ job, patch }) => {
    // Kubernetes lets the pod template change only in a Job that has no start time.
    const unstarted = { status: { startTime: null } };
    const reset = await ctx.patch(Job, job, unstarted, { subresource: "status", ifUnchanged: job });
    if (reset) await ctx.patch(Job, reset, patch, { ifUnchanged: reset });
  });
  if (!plan.provide) return;

  // Saved first, so that the counters are current even if a Job is refused, and list a replicated Job from the start.
  if (plan.create.length > 0) await ctx.saveStatus(plan.status);
  await warnOnFailure("HeadlessServiceCreationFailed", ctx, provideService(jobset, ctx));
  await warnOnFailure("PVCCreationFailed", ctx, provideClaims(jobset, ctx));
  for (const jobs of withNamedLast(taken, plan.create)) {
    const created = inBatches(jobs, (job) => ctx.ensure(Job, job));
    await warnOnFailure("JobCreationFailed", ctx, created);
  }
}

async function provideService(jobset: JobSetObject, ctx: Ctx): Promise<void> {
  if (!jobset.spec.network.enableDNSHostnames) return;
  const service = serviceFor(jobset);
  const found = await ctx.get(Service, service.metadata.name);
  if (found) await adoptIfOrphan(ctx, Service, found);
  else await ctx.ensure(Service, service);
}

async function provideClaims(jobset: JobSetObject, ctx: Ctx): Promise<void> {
  await inBatches(claimsFor(jobset), async ({ claim, retained }) => {
    if (retained && (await ctx.get(PersistentVolumeClaim, claim.metadata.name))) return;
    await ctx.ensure(PersistentVolumeClaim, claim, { ownerReference: !retained });
  });
}

/** Two lists: the objects that have none of these names, and then the rest. */
function withNamedLast<T extends { metadata: { name: string } }>(names: Set<string>, objects: T[]): T[][] {
  return [false, true].map((named) => objects.filter(({ metadata }) => names.has(metadata.name) === named));
}

/** Gives a failure the event that upstream's users know. It still fails the pass. */
function warnOnFailure(reason: string, ctx: Ctx, work: Promise<unknown>): Promise<unknown> {
  return work.catch((error: Error) => {
    ctx.event({ type: "Warning", reason, message: error.message, once: true });
    throw error;
  });
}
