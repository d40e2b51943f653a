import type { kinds } from "../../shared/define/kinds.ts";
import type { ObjectOf } from "../../shared/define/resource.ts";

export type Pod = ObjectOf<typeof kinds.Pod>;
type Status = NonNullable<Pod["status"]>;
type ContainerStatus = NonNullable<Status["containerStatuses"]>[number];
type Container = NonNullable<Pod["spec"]>["containers"][number];

/** How a pod's first container ends. Its other containers exit with 0. */
export interface Exit {
  exitCode: number;
  /** What `pods/log` gives for it. */
  log?: string;
  /** Such as `OOMKilled`. `Completed` or `Error` unless given. */
  reason?: string;
}

/** A point in a pod's life. */
export type Stage =
  { type: "creating" } | { type: "running"; ready: boolean } | { type: "crashed" | "ended"; exit: Exit };

export const NODE_IP = "127.0.0.1";

export function hasEnded(pod: Pod): boolean {
  return pod.status?.phase === "Succeeded" || pod.status?.phase === "Failed";
}

/** Whether a kubelet would start the container again after this exit. */
export function restartsAfter(pod: Pod, { exitCode }: Exit): boolean {
  const policy = pod.spec?.restartPolicy;
  return policy === "Always" || (policy === "OnFailure" && exitCode !== 0);
}

/** The status that a kubelet would report at `stage`, as a merge patch. */
export function statusAt(pod: Pod, stage: Stage, podIP: string): Status {
  const now = new Date().toISOString().replace(/\.\d+Z$/, "Z");
  const { containers = [], initContainers = [] } = pod.spec ?? {};
  const earlier = [...(pod.status?.containerStatuses ?? []), ...(pod.status?.initContainerStatuses ?? [])];

  function containerStatus({ name, image = "", restartPolicy }: Container, init: boolean): ContainerStatus {
    const before = earlier.find((each) => each.name === name);
    const idle = { name, image, imageID: "", restartCount: 0, ...before, ready: false, started: false };
    if (stage.type === "creating") {
      return {
        ...idle,
        state: { waiting: { reason: initContainers.length ? "PodInitializing" : "ContainerCreating" } },
      };
    }
    const startedAt = before?.state?.running?.startedAt ?? now;
    const terminated = ({ exitCode, reason }: Exit) => ({
      terminated: { exitCode, reason: reason ?? (exitCode === 0 ? "Completed" : "Error"), startedAt, finishedAt: now },
    });
    const isSidecar = restartPolicy === "Always";
    if (init && !isSidecar) {
      return before?.state?.terminated ? before : { ...idle, ready: true, state: terminated({ exitCode: 0 }) };
    }
    const isFirst = name === containers[0]?.name;
    if (stage.type === "ended") return { ...idle, state: terminated(isFirst ? stage.exit : { exitCode: 0 }) };
    if (stage.type === "crashed" && isFirst) {
      return { ...idle, state: { waiting: { reason: "CrashLoopBackOff" } }, lastState: terminated(stage.exit) };
    }
    const restartCount = idle.restartCount + (before?.state?.waiting?.reason === "CrashLoopBackOff" ? 1 : 0);
    const ready = stage.type !== "running" || stage.ready;
    return { ...idle, restartCount, ready, started: true, state: { running: { startedAt } } };
  }

  const ready = stage.type === "running" && stage.ready;
  const phase = phaseAt(stage);
  const unready = { Succeeded: "PodCompleted", Failed: "PodFailed" }[phase] ?? "ContainersNotReady";
  const managed: [type: string, holds: boolean, otherwise?: string][] = [
    ["PodReadyToStartContainers", phase === "Running"],
    ["Initialized", stage.type !== "creating" || initContainers.length === 0, "ContainersNotInitialized"],
    ["Ready", ready, unready],
    ["ContainersReady", ready, unready],
  ];
  const live = pod.status?.conditions ?? [];
  const conditions = managed.map(([type, holds, reason]) => {
    const status = holds ? "True" : "False";
    const since = live.find((each) => each.type === type && each.status === status)?.lastTransitionTime;
    return { type, status, reason: holds ? undefined : reason, lastTransitionTime: since ?? now };
  });

  return {
    phase,
    startTime: pod.status?.startTime ?? now,
    hostIP: NODE_IP,
    podIP: pod.status?.podIP ?? podIP,
    conditions: [...conditions, ...live.filter(({ type }) => !managed.some(([own]) => own === type))],
    initContainerStatuses: initContainers.map((container) => containerStatus(container, true)),
    containerStatuses: containers.map((container) => containerStatus(container, false)),
  };
}

function phaseAt(stage: Stage): string {
  if (stage.type === "ended") return stage.exit.exitCode === 0 ? "Succeeded" : "Failed";
  return stage.type === "creating" ? "Pending" : "Running";
}
