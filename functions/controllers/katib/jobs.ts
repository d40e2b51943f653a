import { defineResource, kinds, type ObjectOf, type Resource } from "kubelatch";
import { unsupported } from "../common/unsupported.ts";
import { isChildOf, type Trial } from "./resources.ts";
import { isEmpty, type Manifest } from "./spec.ts";

type TrialSpec = ObjectOf<typeof Trial>["spec"];
type Pod = ObjectOf<typeof kinds.Pod>;

/** A kind that a trial can run. */
export interface JobKind {
  resource: Resource;
  /** The condition that says it has succeeded. */
  success: string;
  /** The label that holds its name on its pods. */
  podLabel: string;
}

function training(kind: string): JobKind {
  const resource = defineResource({ group: "kubeflow.org", version: "v1", kind, external: true });
  return { resource, success: "Succeeded", podLabel: "training.kubeflow.org/job-name" };
}

export const JOB_KINDS: readonly JobKind[] = [
  { resource: kinds.Job, success: "Complete", podLabel: "batch.kubernetes.io/job-name" },
  training("PyTorchJob"),
  training("TFJob"),
];

/** Seconds for which a finished job must stay, so that its log can be read. */
const LEAST_TTL = 60;

/** The kind of a manifest, which is refused if its result could not be read. `field` is where it came from. */
export function jobKindOf({ apiVersion, kind, spec }: Manifest, field: string): JobKind {
  const found = JOB_KINDS.find(({ resource: r }) => r.kind === kind && `${r.group}/${r.version}` === apiVersion);
  if (!found) {
    const instead = "Use a batch/v1 Job, or a kubeflow.org/v1 PyTorchJob or TFJob";
    throw unsupported(`${field}: a trial of kind ${kind} (${apiVersion})`, instead);
  }
  const policy = (spec.runPolicy ?? spec) as { cleanPodPolicy?: unknown; ttlSecondsAfterFinished?: unknown };
  const why = "Metrics are read from the finished pod. Leave it out: the job is deleted once they are stored";
  if (String(policy.cleanPodPolicy).toLowerCase() === "all") throw unsupported(`${field}: cleanPodPolicy All`, why);
  if (Number(policy.ttlSecondsAfterFinished) < LEAST_TTL) {
    throw unsupported(`${field}: ttlSecondsAfterFinished under ${LEAST_TTL}`, why);
  }
  return found;
}

/** Refuses GJSON conditions other than the kind's defaults. */
export function requireDefaultConditions(
  given: Pick<TrialSpec, "successCondition" | "failureCondition">,
  { success }: JobKind,
  path: string,
): void {
  for (const [field, type] of [
    ["successCondition", success],
    ["failureCondition", "Failed"],
  ] as const) {
    const usual = `status.conditions.#(type=="${type}")#|#(status=="True")#`;
    if (given[field] && given[field].replace(/\s/g, "") !== usual) {
      throw unsupported(`a custom ${path}.${field}`, `Leave it out, and the job's ${type} condition is used`);
    }
  }
}

export function requireStdOut(given: TrialSpec["metricsCollector"], path: string): void {
  const instead = "Print metrics to standard output as name=value";
  const kind = given?.collector?.kind ?? "StdOut";
  if (kind !== "StdOut") throw unsupported(`${path}.collector.kind ${kind}`, instead);
  if (given?.source?.filter?.metricsFormat.length) throw unsupported(`${path}.source.filter`, instead);
}

/** The pods whose logs hold the metrics, in name order. A failed attempt's metrics do not count. */
export function primaryPods(pods: readonly Pod[], job: Pick<Pod, "metadata">, spec: TrialSpec): Pod[] {
  const finished = pods
    .filter((pod) => isChildOf(pod, job))
    .filter(({ status }) =>
      status?.containerStatuses?.some(
        ({ name, state }) => name === spec.primaryContainerName && state?.terminated?.exitCode === 0,
      ),
    )
    .sort((a, b) => (a.metadata.name < b.metadata.name ? -1 : 1));
  const labelled = (labels: object = {}): Pod[] =>
    finished.filter(({ metadata }) => Object.entries(labels).every(([key, value]) => metadata.labels?.[key] === value));
  if (!isEmpty(spec.primaryPodLabels)) return labelled(spec.primaryPodLabels);
  const masters = labelled({ "training.kubeflow.org/job-role": "master" });
  return masters.length > 0 ? masters : finished;
}
