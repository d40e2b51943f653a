import type { kinds } from "../../../shared/define/kinds.ts";
import type { ObjectOf } from "../../../shared/define/resource.ts";
import type { KubeObject } from "../../../shared/kube/types.ts";
import { findCondition, isConditionTrue } from "../../../shared/reconcile/status/conditions.ts";
import { causeOf, type Health } from "./health.ts";

type Of<Name extends keyof typeof kinds> = ObjectOf<(typeof kinds)[Name]>;

const STARTING = ["ContainerCreating", "PodInitializing"];

function pod(object: Of<"Pod">): Health {
  const { phase, initContainerStatuses = [], containerStatuses = [] } = object.status ?? {};
  const containers = [...initContainerStatuses, ...containerStatuses];
  const exit = ({ exitCode, reason }: { exitCode: number; reason?: string }): string =>
    `exited with ${exitCode}${reason && reason !== "Error" ? ` (${reason})` : ""}`;
  if (phase === "Succeeded") return { state: "finished", detail: "" };
  for (const { name, state: { waiting, terminated } = {}, lastState } of containers) {
    if (terminated?.exitCode) {
      const detail = [causeOf(object.status), `container ${name} ${exit(terminated)}`].filter(Boolean).join(": ");
      return { state: phase === "Failed" ? "failed" : "blocked", detail };
    }
    if (phase === "Failed" || !waiting?.reason || STARTING.includes(waiting.reason)) continue;
    const why = lastState?.terminated ? `last ${exit(lastState.terminated)}` : (waiting.message ?? "is waiting");
    return {
      state: "blocked",
      detail: `${waiting.reason}: container ${name}${why === waiting.message ? ":" : ""} ${why}`,
    };
  }
  if (phase === "Failed") return { state: "failed", detail: causeOf(object.status) };
  const scheduled = findCondition(object, "PodScheduled");
  if (scheduled?.status === "False") return { state: "blocked", detail: causeOf(scheduled) };
  if (!object.spec?.nodeName) return { state: "progressing", detail: "not yet on a node" };
  if (isConditionTrue(object, "Ready")) {
    return object.spec.restartPolicy === "Always"
      ? { state: "ready", detail: "" }
      : { state: "progressing", detail: "running" };
  }
  const starting = containers.find(({ state }) => state?.waiting)?.state?.waiting?.reason;
  return { state: "progressing", detail: starting ?? (causeOf(findCondition(object, "Ready")) || "starting") };
}

/** A set of pods is ready when it has no pod too many, and each is up to date and available. */
function replicas(object: KubeObject, wanted: number, available = 0, total = 0, updated = total): Health {
  if (isConditionTrue(object, "ReplicaFailure")) {
    return { state: "blocked", detail: causeOf(findCondition(object, "ReplicaFailure")) };
  }
  const detail = `${available} of ${wanted} available${updated < total ? `, ${updated} up to date` : ""}`;
  const done = available >= wanted && total === wanted && updated >= wanted;
  return { state: done ? "ready" : "progressing", detail: wanted + total === 0 ? "scaled to 0" : detail };
}

function deployment(object: Of<"Deployment">): Health {
  const { spec, status = {} } = object;
  const { availableReplicas, updatedReplicas = 0 } = status;
  const health = replicas(object, spec?.replicas ?? 1, availableReplicas, status.replicas, updatedReplicas);
  if (health.state !== "progressing") return health;
  if (spec?.paused) return { state: "suspended", detail: `the rollout is paused, with ${health.detail}` };
  const progress = findCondition(object, "Progressing");
  return progress?.status === "False" ? { state: "blocked", detail: causeOf(progress) } : health;
}

function statefulSet(object: Of<"StatefulSet">): Health {
  const { spec, status } = object;
  // With these strategies, pods are meant to stay at an earlier revision.
  const keepsOldPods = spec?.updateStrategy?.type === "OnDelete" || spec?.updateStrategy?.rollingUpdate?.partition;
  const updated = keepsOldPods ? undefined : (status?.updatedReplicas ?? 0);
  return replicas(object, spec?.replicas ?? 1, status?.availableReplicas, status?.replicas, updated);
}

function daemonSet(object: Of<"DaemonSet">): Health {
  const { spec, status } = object;
  const updated = spec?.updateStrategy?.type === "OnDelete" ? undefined : (status?.updatedNumberScheduled ?? 0);
  const wanted = status?.desiredNumberScheduled ?? 0;
  return replicas(object, wanted, status?.numberAvailable, status?.currentNumberScheduled, updated);
}

function job(object: Of<"Job">): Health {
  const { active = 0, succeeded = 0, failed = 0, startTime } = object.status ?? {};
  const failure = ["Failed", "FailureTarget"].find((type) => isConditionTrue(object, type));
  if (failure) return { state: "failed", detail: causeOf(findCondition(object, failure)) };
  if (isConditionTrue(object, "Complete")) return { state: "finished", detail: `${succeeded} succeeded` };
  if (object.spec?.suspend) return { state: "suspended", detail: "spec.suspend is true" };
  if (!startTime) return { state: "unseen", detail: "the Job controller has not started it" };
  return { state: "progressing", detail: `${active} active, ${succeeded} succeeded, ${failed} failed` };
}

function service({ spec, status }: Of<"Service">): Health {
  return spec?.type === "LoadBalancer" && !status?.loadBalancer?.ingress?.length
    ? { state: "progressing", detail: "it has no load balancer yet" }
    : { state: "exists", detail: "" };
}

/** Health checks, by resource name, for the built-in kinds whose conditions do not give their health. */
export const BUILT_INS = new Map<string, (object: never) => Health>([
  ["pods", pod],
  ["services", service],
  ["jobs.batch", job],
  ["deployments.apps", deployment],
  ["statefulsets.apps", statefulSet],
  ["daemonsets.apps", daemonSet],
  [
    "replicasets.apps",
    (set: Of<"ReplicaSet">) =>
      replicas(set, set.spec?.replicas ?? 1, set.status?.availableReplicas, set.status?.replicas),
  ],
]);
