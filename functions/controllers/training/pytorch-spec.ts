import { defineResource } from "kubelatch";
import * as z from "zod";
import { lenient, text } from "../common/lenient.ts";
import { count, fault, portNumber, replicaCount, replicaSpecs, runPolicy, status } from "./spec.ts";

export const CONTAINER = "pytorch";
export const PORT = { name: "pytorchjob-port", containerPort: 23456 };

const elasticPolicy = z.object({
  minReplicas: replicaCount.optional(),
  maxReplicas: replicaCount.optional(),
  rdzvBackend: z.string().optional(),
  rdzvHost: z.string().optional(),
  rdzvPort: portNumber.optional(),
  rdzvId: text.optional(),
  rdzvConf: z.array(z.object({ key: z.string(), value: text.default("") })).default([]),
  standalone: z.boolean().default(false),
  nProcPerNode: count.optional(),
  maxRestarts: count.optional(),
  metrics: z.array(z.looseObject({ type: z.string() })).default([]),
});

const fields = z.object({
  pytorchReplicaSpecs: replicaSpecs(["Master", "Worker"], CONTAINER, "OnFailure"),
  runPolicy,
  nprocPerNode: text.optional(),
  elasticPolicy: elasticPolicy.optional(),
});

export type PyTorchSpec = z.output<typeof fields>;

const spec = fields.superRefine(({ pytorchReplicaSpecs: { Master, Worker }, nprocPerNode, elasticPolicy }, ctx) => {
  const refuse = (path: string, message: string): void => ctx.addIssue(fault(path.split("."), message));
  if (Master && Master.replicas !== 1) refuse("pytorchReplicaSpecs.Master.replicas", "it must be 1");
  if (Worker?.replicas === 0) refuse("pytorchReplicaSpecs.Worker.replicas", "it must be 1 or more");
  if (!elasticPolicy) return;
  const { minReplicas, maxReplicas, nProcPerNode } = elasticPolicy;
  if (!Worker) refuse("pytorchReplicaSpecs.Worker", "a job with an elasticPolicy needs workers");
  if (nprocPerNode && nProcPerNode !== undefined)
    refuse("elasticPolicy.nProcPerNode", "spec.nprocPerNode is set too: keep only that one");
  if (maxReplicas !== undefined && maxReplicas < Math.max(minReplicas ?? 1, 1))
    refuse("elasticPolicy.maxReplicas", "it must be at least 1, and at least minReplicas");
});

/** Kubeflow's PyTorchJob. */
export const PyTorchJob = defineResource({
  group: "kubeflow.org",
  version: "v1",
  kind: "PyTorchJob",
  external: true,
  spec: lenient(spec),
  status,
});
