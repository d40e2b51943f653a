import { defineController, kinds, type ObjectOf } from "kubelatch";
import { withEnv } from "./children.ts";
import { common, reconcileJob } from "./engine.ts";
import { childName, type Job, portOf, type Replica, totalOf } from "./job.ts";
import { CONTAINER, PORT, PyTorchJob, type PyTorchSpec } from "./pytorch-spec.ts";
import type { Container } from "./spec.ts";

type Variables = Record<string, string | number | undefined>;

function boundsOf({ elasticPolicy, pytorchReplicaSpecs }: PyTorchSpec): { minReplicas: number; maxReplicas: number } {
  const { minReplicas: min, maxReplicas: max } = elasticPolicy ?? {};
  const workers = pytorchReplicaSpecs.Worker?.replicas ?? 1;
  return { minReplicas: min ?? max ?? workers, maxReplicas: max ?? min ?? workers };
}

function masterVariables(name: string, spec: PyTorchSpec, { type, index }: Replica): Variables {
  const { pytorchReplicaSpecs: specs, nprocPerNode = "" } = spec;
  if (!specs.Master) return {};
  const address = childName(name, "Master", 0);
  const port = portOf(specs.Master, CONTAINER, PORT);
  const rank = type === "Master" ? 0 : index + 1;
  return {
    MASTER_ADDR: address,
    PET_MASTER_ADDR: address,
    MASTER_PORT: port,
    PET_MASTER_PORT: port,
    WORLD_SIZE: totalOf(specs) * (/^\d+$/.test(nprocPerNode) ? Number(nprocPerNode) : 1),
    RANK: rank,
    PET_NODE_RANK: rank,
  };
}

function rendezvousVariables(name: string, spec: PyTorchSpec): Variables {
  const { pytorchReplicaSpecs: specs, elasticPolicy: policy } = spec;
  if (!policy) return { PET_NNODES: totalOf(specs) };
  const { minReplicas, maxReplicas } = boundsOf(spec);
  const host = policy.rdzvHost || childName(name, "Worker", 0);
  return {
    PET_NNODES: `${minReplicas}:${maxReplicas}`,
    PET_RDZV_ENDPOINT: `${host}:${policy.rdzvPort ?? portOf(specs.Worker, CONTAINER, PORT)}`,
    PET_RDZV_BACKEND: policy.rdzvBackend || "c10d",
    PET_MAX_RESTARTS: policy.maxRestarts,
    PET_RDZV_ID: policy.rdzvId || undefined,
    PET_RDZV_CONF: policy.rdzvConf.map(({ key, value }) => `${key}=${value}`).join(",") || undefined,
    PET_STANDALONE: policy.standalone ? "" : undefined,
  };
}

/** PyTorch gives up at once on a master whose name does not resolve. */
function waitFor(master: string): Container {
  const script = `for try in $(seq 100); do nslookup ${master} && exit 0; sleep 2; done; echo "${master} has no address"; exit 1`;
  // A namespace with a quota refuses a container that names no resources.
  const resources = { requests: { cpu: "50m", memory: "16Mi" }, limits: { cpu: "100m", memory: "32Mi" } };
  return { name: "init-pytorch", image: "alpine:3.10", command: ["sh", "-c", script], resources };
}

/** A PyTorchJob in the engine's terms. */
export function fromPyTorchJob({ metadata: { name }, spec }: ObjectOf<typeof PyTorchJob>): Job {
  const { pytorchReplicaSpecs: replicaSpecs, runPolicy, elasticPolicy, nprocPerNode } = spec;
  const scaleTargetRef = { apiVersion: "kubeflow.org/v1", kind: PyTorchJob.kind, name };
  const { metrics = [] } = elasticPolicy ?? {};
  return {
    kind: PyTorchJob.kind,
    name,
    replicaSpecs,
    runPolicy,
    container: CONTAINER,
    port: PORT,
    successBy: elasticPolicy ? "any" : "all",
    expendableWorkers: false,
    scalable: true,
    autoscaler: metrics.length > 0 ? { scaleTargetRef, ...boundsOf(spec), metrics } : undefined,
    connect(pod, replica) {
      const variables = {
        PYTHONUNBUFFERED: 1,
        PET_NPROC_PER_NODE: nprocPerNode || (elasticPolicy?.nProcPerNode ?? "auto"),
        ...masterVariables(name, spec, replica),
        ...rendezvousVariables(name, spec),
      };
      const init = waitFor(childName(name, "Master", 0));
      const own = pod.initContainers ?? [];
      const waits = replicaSpecs.Master && replica.type === "Worker" && !own.some((each) => each.name === init.name);
      const containers = pod.containers.map((container) => withEnv(container, variables));
      return waits ? { ...pod, containers, initContainers: [...own, init] } : { ...pod, containers };
    },
  };
}

/** Runs PyTorchJobs. */
export const pytorchJob = defineController({
  ...common,
  name: "pytorchjob",
  for: PyTorchJob,
  owns: [kinds.Pod, kinds.Service, kinds.HorizontalPodAutoscaler],
  uses: [{ resource: PyTorchJob, verbs: ["patch", "delete"] }],
  reconcile: (object, ctx) => reconcileJob(PyTorchJob, object, fromPyTorchJob(object), ctx),
});
