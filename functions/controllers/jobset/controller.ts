import { defineController, kinds } from "kubelatch";
import { reportIgnored } from "../common/unsupported.ts";
import { act } from "./act.ts";
import { CONDITION_TYPES } from "./conditions.ts";
import { decide } from "./decide.ts";
import { observe } from "./observe.ts";
import { JobSet } from "./resource.ts";
import { managerName } from "./spec.ts";
import { ignoredAnnotations, requireRunnable } from "./support.ts";

const DEFAULT_MANAGER = "jobset.sigs.k8s.io/jobset-controller";
/** The JobSet API has no condition for a failing pass, so it is shown in the two that kstatus reads. */
const FAILURE_CONDITIONS = ["Stalled", "Reconciling"];

/** Runs JobSets. docs/jobset.md has its state table. */
export const jobset = defineController({
  name: "jobset",
  for: JobSet,
  owns: [kinds.Job, kinds.Service, kinds.PersistentVolumeClaim],
  uses: [
    { resource: JobSet, verbs: ["patch", "delete"] },
    { resource: kinds.Job, subresource: "status", verbs: ["patch"] },
  ],
  conditionTypes: [...CONDITION_TYPES, ...FAILURE_CONDITIONS],
  // Upstream's user agent, and in its early releases the name of its binary.
  takeOver: ["jobset", "manager"],

  // An illegal managedBy names no other controller, so that JobSet is not ignored but reported as invalid.
  ignore({ spec }) {
    const manager = managerName.safeParse((spec as { managedBy?: unknown } | undefined)?.managedBy);
    return manager.success && manager.data !== DEFAULT_MANAGER;
  },

  async reconcile(object, ctx) {
    requireRunnable(object);
    await reportIgnored(ctx, ignoredAnnotations(object));
    const { jobs, taken } = await observe(object, ctx);
    const plan = decide(object, jobs);
    if (plan.expires && plan.expires <= ctx.now()) {
      return ctx.delete(JobSet, object, { propagation: "Foreground", ifUnchanged: object });
    }

    await act(object, plan, taken, ctx);
    for (const event of plan.events) ctx.event(event);
    const { status, conditions } = plan;
    // Our own status write does not wake the JobSet, so a follow-up pass has to be asked for.
    return plan.followUp ? { status, conditions, requeueAfter: 0 } : { status, conditions, requeueAt: plan.expires };
  },

  onFailure: ({ reason, message, terminal }, earlier) => ({
    conditions: [
      ...earlier.conditions.filter(({ type }) => !FAILURE_CONDITIONS.includes(type)),
      { type: terminal ? "Stalled" : "Reconciling", status: true, reason, message },
    ],
  }),
});
