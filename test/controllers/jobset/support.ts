import { defineApp, kinds } from "kubelatch";
import { JobSet, jobsetControllers } from "../../../functions/controllers/jobset/index.ts";

export { JobSet };
export const { Job } = kinds;
export const app = defineApp({ name: "jobsets", controllers: jobsetControllers });
export const mark = (object, name) => object?.metadata.labels?.[`jobset.sigs.k8s.io/${name}`];

/** A replicated Job of one pod, which fails with that pod. */
export function replicated(name, { pod = {}, job = {}, ...rest } = {}) {
  const spec = { restartPolicy: "Never", containers: [{ name: "main", image: "busybox" }], ...pod };
  return { name, template: { spec: { backoffLimit: 0, template: { spec }, ...job } }, ...rest };
}

/** The same, with Jobs that the Job controller leaves alone, so that a test decides when each one ends. */
export const scripted = (name, options = {}) =>
  replicated(name, { ...options, job: { managedBy: "example.com/test", ...options.job } });

export const put = (ns, spec, name = "js") => ns.apply(JobSet, { metadata: { name }, spec });

export const jobNames = async (ns) => (await ns.list(Job)).map(({ metadata }) => metadata.name);

/** The status of a Job that has ended as `Complete` or `Failed`. */
export function ended(type, { reason = "BackoffLimitExceeded", message = "", time = "2030-01-01T00:00:00Z" } = {}) {
  const complete = type === "Complete";
  const details = {
    status: "True",
    reason: complete ? "CompletionsReached" : reason,
    message,
    lastTransitionTime: time,
  };
  const conditions = [complete ? "SuccessCriteriaMet" : "FailureTarget", type].map((each) => ({
    type: each,
    ...details,
  }));
  return { startTime: time, conditions, ...(complete ? { succeeded: 1, completionTime: time } : { failed: 1 }) };
}

export const finish = (ns, name, type = "Complete") => ns.patchStatus(Job, name, ended(type));
