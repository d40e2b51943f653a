import { defineController, defineResource, kinds, type ObjectOf } from "kubelatch";
import * as z from "zod";
import { lenient } from "../common/lenient.ts";
import { withEnv } from "./children.ts";
import { common, reconcileJob } from "./engine.ts";
import { childName, type Job, portOf, type Replica, totalOf } from "./job.ts";
import { oneOf, replicaSpecs, runPolicy, status } from "./spec.ts";

const CONTAINER = "tensorflow";
const PORT = { name: "tfjob-port", containerPort: 2222 };
/** Each pod's TF_CONFIG lists its peers, and Linux starts no process with a variable over 128 KiB. */
const MAX_PEERS = 1000;

const spec = z
  .object({
    tfReplicaSpecs: replicaSpecs(["Chief", "Master", "PS", "Worker", "Evaluator"], CONTAINER, "Never"),
    runPolicy,
    successPolicy: oneOf(["", "AllWorkers"], ""),
    enableDynamicWorker: z.boolean().default(false),
  })
  .refine(({ tfReplicaSpecs: { Chief, Master } }) => !(Chief && Master), {
    path: ["tfReplicaSpecs", "Master"],
    message: "a job has a Chief or a Master, and not both",
  })
  .refine(({ tfReplicaSpecs, enableDynamicWorker }) => enableDynamicWorker || totalOf(tfReplicaSpecs) <= MAX_PEERS, {
    path: ["tfReplicaSpecs"],
    message: `TF_CONFIG lists every replica, so there can be at most ${MAX_PEERS} in all. Use fewer, or set enableDynamicWorker`,
  })
  .refine(
    ({ tfReplicaSpecs: { PS }, enableDynamicWorker }) => !enableDynamicWorker || (PS?.replicas ?? 0) <= MAX_PEERS,
    {
      path: ["tfReplicaSpecs", "PS", "replicas"],
      message: `TF_CONFIG lists every PS, so there can be at most ${MAX_PEERS}`,
    },
  );

/** Kubeflow's TFJob. */
export const TFJob = defineResource({
  group: "kubeflow.org",
  version: "v1",
  kind: "TFJob",
  external: true,
  spec: lenient(spec),
  status,
});

function tfConfig({ metadata, spec }: ObjectOf<typeof TFJob>, { type, index }: Replica, domain?: string): object {
  const specs = spec.tfReplicaSpecs;
  const suffix = `${metadata.namespace}.svc${domain ? `.${domain}` : ""}`;
  const address = (of: string, at: number): string =>
    `${childName(metadata.name, of, at)}.${suffix}:${portOf(specs[of], CONTAINER, PORT)}`;
  const addresses = (of: string): string[] =>
    Array.from({ length: specs[of]?.replicas ?? 0 }, (_, at) => address(of, at));
  const task = { type: type.toLowerCase(), index };

  if (spec.enableDynamicWorker) {
    const own = address(type, index);
    return { cluster: type === "PS" ? { ps: [own] } : { [task.type]: { [index]: own }, ps: addresses("PS") }, task };
  }
  const present = Object.keys(specs).filter((of) => specs[of]?.replicas);
  const cluster = Object.fromEntries(present.map((of) => [of.toLowerCase(), addresses(of)]));
  return { cluster, task, environment: "cloud" };
}

/** A TFJob in the engine's terms. `domain` is the cluster's DNS domain, if addresses are to include it. */
export function fromTFJob(object: ObjectOf<typeof TFJob>, domain?: string): Job {
  const { tfReplicaSpecs: replicaSpecs, runPolicy, successPolicy, enableDynamicWorker } = object.spec;
  return {
    kind: TFJob.kind,
    name: object.metadata.name,
    replicaSpecs,
    runPolicy,
    container: CONTAINER,
    port: PORT,
    successBy: successPolicy === "AllWorkers" ? "all" : "first",
    expendableWorkers: enableDynamicWorker,
    scalable: false,
    connect(pod, replica) {
      const TF_CONFIG = totalOf(replicaSpecs) > 1 ? JSON.stringify(tfConfig(object, replica, domain)) : undefined;
      const containers = pod.containers.map((each) => withEnv(each, each.name === CONTAINER ? { TF_CONFIG } : {}));
      return { ...pod, containers };
    },
  };
}

/** Runs TFJobs. */
export const tfJob = defineController({
  ...common,
  name: "tfjob",
  for: TFJob,
  owns: [kinds.Pod, kinds.Service],
  uses: [{ resource: TFJob, verbs: ["patch", "delete"] }],
  settings: z.object({ CUSTOM_CLUSTER_DOMAIN: z.string().optional() }),
  reconcile: (object, ctx) => reconcileJob(TFJob, object, fromTFJob(object, ctx.settings.CUSTOM_CLUSTER_DOMAIN), ctx),
});
