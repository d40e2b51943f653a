import { type InputOf, type kinds, TerminalError } from "kubelatch";
import type { PodSpec, ReplicaSpec, ReplicaSpecs, RunPolicy } from "./spec.ts";

/** A PyTorchJob or a TFJob, as the engine sees it. */
export interface Job {
  kind: string;
  name: string;
  replicaSpecs: ReplicaSpecs;
  runPolicy: RunPolicy;
  /** The name of the container that trains, and the port that it gets unless it has one of that name. */
  container: string;
  port: Port;
  /** Which workers must succeed when there is no Master or Chief. */
  successBy: "all" | "first" | "any";
  /** A worker that has failed for good does not fail the job. */
  expendableWorkers: boolean;
  /** Whether the kind has a scale subresource, which needs selectors in the status. */
  scalable: boolean;
  autoscaler?: InputOf<typeof kinds.HorizontalPodAutoscaler>["spec"];
  /** Adds to a pod what it needs to find its peers. */
  connect(spec: PodSpec, replica: Replica): PodSpec;
}

export interface Port {
  name: string;
  containerPort: number;
}

/** One pod and its Service, which share a name. */
export interface Replica {
  type: string;
  index: number;
  name: string;
  spec: ReplicaSpec;
}

const MAX_NAME = 63;

export function childName(job: string, type: string, index: number): string {
  return `${job}-${type.toLowerCase()}-${index}`;
}

export function totalOf(specs: ReplicaSpecs): number {
  return Object.values(specs).reduce((sum, { replicas }) => sum + replicas, 0);
}

export function replicasOf({ name, replicaSpecs }: Job): Replica[] {
  return Object.entries(replicaSpecs).flatMap(([type, spec]) =>
    Array.from({ length: spec.replicas }, (_, index) => ({ type, index, name: childName(name, type, index), spec })),
  );
}

/** The type whose pods say whether the job is running, and whether it has succeeded. */
export function leaderOf({ replicaSpecs }: Job): string {
  return ["Chief", "Master"].find((type) => replicaSpecs[type]?.replicas) ?? "Worker";
}

/** The port on which a replica type listens. */
export function portOf(spec: ReplicaSpec | undefined, container: string, port: Port): number {
  const { ports } = spec?.template.spec.containers.find(({ name }) => name === container) ?? {};
  return (ports?.find(({ name }) => name === port.name) ?? port).containerPort;
}

/** Refuses a job for which some Service could not be made, even after the autoscaler has grown it. */
export function requireLegalNames({ name, replicaSpecs, autoscaler }: Job): void {
  const refuse = (why: string): Error => new TerminalError("InvalidSpec", `metadata.name: ${why}`);
  if (!/^[a-z]([-a-z0-9]*[a-z0-9])?$/.test(name)) {
    throw refuse("Services are named after it, so it must start with a letter and have only a-z, 0-9 and -");
  }
  const lengths = Object.entries(replicaSpecs).map(([type, { replicas }]) => {
    const most = Math.max(replicas, type === "Worker" ? (autoscaler?.maxReplicas ?? 0) : 0);
    return most === 0 ? 0 : childName("", type, most - 1).length;
  });
  const room = MAX_NAME - Math.max(...lengths);
  if (name.length > room) {
    throw refuse(`it has ${name.length} characters, and Services are named after it, so it can have at most ${room}`);
  }
}
