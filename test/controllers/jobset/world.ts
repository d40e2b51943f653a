import { jobFor } from "../../../functions/controllers/jobset/children.ts";
import { decide } from "../../../functions/controllers/jobset/decide.ts";
import { ended, JobSet, replicated } from "./support.ts";

export const [RUNNING, READY] = [{ active: 1 }, { active: 1, ready: 1 }];
export const [COMPLETE, FAILED] = [ended("Complete"), ended("Failed")];

export const jobsetOf = (spec = {}, status = {}, name = "js") => ({
  metadata: { name, namespace: "ns", uid: "u1" },
  spec: JobSet.spec.parse({ replicatedJobs: [replicated("a"), replicated("b")], ...spec }),
  status,
});

/** A status in which this condition is True. */
export const having = (type, rest = {}) => ({
  conditions: [{ type, status: "True", reason: "Earlier", message: "", lastTransitionTime: "2030-01-01T00:00:00Z" }],
  ...rest,
});

/**
 * Decides on a JobSet of the replicated Jobs `a` and `b`. `jobs` gives the status of each Job that exists, by a name
 * such as `a` or `a-1`, and `made` the JobSet as it was when they were created.
 */
export function planFor({ spec = {}, status = {}, jobs = {}, made = {}, metadata = {} }) {
  const then = jobsetOf({ ...spec, suspend: false, ...made.spec }, made.status ?? status);
  const owned = Object.entries(jobs).map(([place, jobStatus]) => {
    const [name, index = 0] = place.split("-");
    const source = then.spec.replicatedJobs.find((each) => each.name === name);
    const job = jobFor(then, source, Number(index));
    return { ...job, metadata: { ...job.metadata, ...metadata }, status: jobStatus };
  });
  return decide(jobsetOf(spec, status), owned);
}

export const namesOf = (jobs) => jobs.map((each) => (each.job ?? each).metadata.name);
