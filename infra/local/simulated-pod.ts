import { randomInt } from "node:crypto";
import { kinds } from "../../shared/define/kinds.ts";
import { type Api, pathOf } from "../../shared/kube/api.ts";
import { setAlarm } from "../../shared/util/alarm.ts";
import { SIMULATOR } from "./kubelet.ts";
import { type Exit, hasEnded, type Pod, restartsAfter, type Stage, statusAt } from "./pod-status.ts";

/** What becomes of a pod: it stays pending, stays running and ready, or runs briefly and exits. */
export type Fate = "pending" | "running" | Exit;

export interface PodContext {
  api: Api;
  node: string;
  decide(pod: Pod): Promise<Fate>;
  /** Starts the simulator's next round without waiting for its interval. */
  wake(): void;
}

const RUN_DURATION = 200;
const SIGTERM_EXIT = { exitCode: 143 };

/** Takes one pod from unscheduled to deleted, a write at a time. */
export class SimulatedPod {
  pod: Pod;
  /** The first container's log. */
  log = "";
  readonly #context: PodContext;
  readonly #ip = `10.244.${randomInt(256)}.${randomInt(1, 255)}`;
  readonly #finishCalls: ((exited: boolean) => void)[] = [];
  #fate: Fate | undefined;
  #asked = false;
  #paused = false;
  #cancelPause: (() => void) | undefined;

  constructor(pod: Pod, context: PodContext) {
    this.pod = pod;
    this.#context = context;
  }

  /** Overrules the script. Resolves with whether the exit reached the pod's status. */
  finish(exit: Exit): Promise<boolean> {
    this.#fate = exit;
    this.#context.wake();
    return new Promise((resolve) => this.#finishCalls.push(resolve));
  }

  /** Stops simulating this pod. Pending calls of `finish` resolve with false. */
  close(): void {
    this.#cancelPause?.();
    this.#resolveFinishCalls(false);
  }

  /** Makes the next write that a scheduler or kubelet would make for the pod, if one is due. */
  async step(pod: Pod): Promise<void> {
    this.pod = pod;
    const { nodeName, schedulingGates = [] } = pod.spec ?? {};
    if (nodeName && nodeName !== this.#context.node) return this.close();
    if (pod.metadata.deletionTimestamp) return this.#terminate();
    if (hasEnded(pod)) return this.close();
    if (!nodeName) {
      if (schedulingGates.length === 0) await this.#bind();
      return;
    }
    const [first] = pod.status?.containerStatuses ?? [];
    if (!first) return this.#report({ type: "creating" });
    if (this.#paused) return;

    const fate = this.#fate;
    if (fate === undefined) return this.#askScript();
    if (fate === "pending") return;
    if (!first.state?.running) {
      await this.#report({ type: "running", ready: fate === "running" || !restartsAfter(pod, fate) });
      if (fate !== "running") this.#pause(RUN_DURATION);
    } else if (fate !== "running") {
      await this.#exit(fate, first.restartCount);
    }
  }

  #askScript(): void {
    if (this.#asked) return;
    this.#asked = true;
    void this.#context.decide(this.pod).then((fate) => {
      this.#fate ??= fate;
      this.#context.wake();
    });
  }

  async #exit(exit: Exit, restarts: number): Promise<void> {
    const crashed = restartsAfter(this.pod, exit);
    this.log = exit.log ?? "";
    await this.#report({ type: crashed ? "crashed" : "ended", exit });
    // A finish() that came during the write is for the next run, if there is one.
    if (this.#fate !== exit) return;
    this.#resolveFinishCalls(true);
    if (!crashed) return;
    this.#fate = undefined;
    this.#asked = false;
    this.#pause(Math.min(500 * 2 ** restarts, 30_000));
  }

  /** A kubelet reports a terminal phase before it lets a pod go, and the Job controller counts on it. */
  async #terminate(): Promise<void> {
    this.close();
    const { namespace, name, uid } = this.pod.metadata;
    if (!hasEnded(this.pod)) await this.#report({ type: "ended", exit: SIGTERM_EXIT });
    // At a grace period of 0, only finalizers still hold it.
    if ((this.pod.metadata as { deletionGracePeriodSeconds?: number }).deletionGracePeriodSeconds === 0) return;
    await this.#context.api.delete(kinds.Pod, { namespace, name }, { gracePeriodSeconds: 0, preconditions: { uid } });
  }

  async #bind(): Promise<void> {
    const { namespace, name, uid } = this.pod.metadata;
    await this.#context.api.transport.request({
      method: "POST",
      path: pathOf(kinds.Pod, { namespace, name, subresource: "binding" }),
      body: { apiVersion: "v1", kind: "Binding", metadata: { name, uid }, target: { name: this.#context.node } },
    });
  }

  async #report(stage: Stage): Promise<void> {
    const { namespace, name, resourceVersion } = this.pod.metadata;
    const patch = { metadata: { resourceVersion }, status: statusAt(this.pod, stage, this.#ip) };
    await this.#context.api.patch(kinds.Pod, { namespace, name, subresource: "status" }, patch, SIMULATOR);
  }

  #pause(ms: number): void {
    this.#paused = true;
    this.#cancelPause = setAlarm(Date.now() + ms, () => {
      this.#paused = false;
      this.#context.wake();
    });
  }

  #resolveFinishCalls(exited: boolean): void {
    for (const resolve of this.#finishCalls.splice(0)) resolve(exited);
  }
}
