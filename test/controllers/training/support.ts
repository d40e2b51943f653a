import { defineApp } from "kubelatch";
import { podFor, serviceFor } from "../../../functions/controllers/training/children.ts";
import { decide } from "../../../functions/controllers/training/decide.ts";
import { readHistory } from "../../../functions/controllers/training/history.ts";
import { PyTorchJob, TFJob, trainingControllers } from "../../../functions/controllers/training/index.ts";
import { replicasOf } from "../../../functions/controllers/training/job.ts";
import { fromPyTorchJob } from "../../../functions/controllers/training/pytorch.ts";
import { fromTFJob } from "../../../functions/controllers/training/tensorflow.ts";
import { parseObject } from "../../../shared/reconcile/common/parse.ts";

export { PyTorchJob, TFJob };
export const app = defineApp({ name: "training", controllers: trainingControllers });

/** Each replica type is a count, or its fields with `container` and `pod` going into the template. */
function manifest(kind, field, main, replicas, spec, name) {
  const specs = Object.entries(replicas).map(([type, given]) => {
    const { container, pod, ...rest } = typeof given === "object" ? given : { replicas: given };
    return [
      type,
      { template: { spec: { containers: [{ name: main, image: "busybox", ...container }], ...pod } }, ...rest },
    ];
  });
  return {
    apiVersion: "kubeflow.org/v1",
    kind,
    metadata: { name },
    spec: { [field]: Object.fromEntries(specs), ...spec },
  };
}

export const torch = (replicas, spec = {}, name = "j") =>
  manifest("PyTorchJob", "pytorchReplicaSpecs", "pytorch", replicas, spec, name);
export const tf = (replicas, spec = {}, name = "j") =>
  manifest("TFJob", "tfReplicaSpecs", "tensorflow", replicas, spec, name);
export const kindOf = ({ kind }) => (kind === "TFJob" ? TFJob : PyTorchJob);
export const parse = (raw) => parseObject(kindOf(raw), { ...raw, metadata: { ...raw.metadata, namespace: "ns" } });

export async function jobOf(raw, domain?) {
  const { object, fault } = await parse(raw);
  if (fault) throw new Error(fault);
  return raw.kind === "TFJob" ? fromTFJob(object, domain) : fromPyTorchJob(object);
}

/** The pod and Service of each replica, by name. */
export async function childrenOf(raw, domain?) {
  const job = await jobOf(raw, domain);
  const entries = replicasOf(job).map((each) => [
    each.name,
    { pod: podFor(job, each), service: serviceFor(job, each) },
  ]);
  return Object.fromEntries(entries);
}

export const START = "2030-01-01T00:00:00Z";
export const at = (seconds) => new Date(Date.parse(START) + seconds * 1000);

/** A pod's status, from a phase, an exit code, or `{ phase, exitCode, restarts }`. */
export function podStatus(container, given) {
  const byCode = { phase: given === 0 ? "Succeeded" : "Failed", exitCode: given };
  const { phase, exitCode, restarts = 0 } = { string: { phase: given }, number: byCode }[typeof given] ?? given;
  const state = exitCode === undefined ? {} : { terminated: { exitCode } };
  const status = { name: container, image: "busybox", imageID: "", ready: false, restartCount: restarts, state };
  return { phase, containerStatuses: [status] };
}

/** Decides on a job whose pods, such as `worker-0`, are as given. Each has its Service. */
export async function plan(raw, pods = {}, { status = { startTime: START }, history = {}, seconds = 0 } = {}) {
  const job = await jobOf(raw);
  const children = Object.entries(pods).map(([replica, given]) => ({
    metadata: { name: `j-${replica}`, uid: given.uid ?? replica, deletionTimestamp: given.leaving && START },
    status: podStatus(job.container, given),
  }));
  const known = { ...readHistory({ uid: "job" }), ...history };
  return decide({ job, status, history: known, pods: children, services: children, now: at(seconds) });
}

/** What `kubectl get` shows as the state. */
export const stateOf = (object) => object?.status?.conditions?.at(-1)?.type;
export const namesOf = (objects) => objects.map((each) => each.metadata?.name ?? each.name).sort();
