import { randomInt } from "node:crypto";
import { kinds } from "../../shared/define/kinds.ts";
import { type Api, pathOf } from "../../shared/kube/api.ts";
import { setAlarm } from "../../shared/util/alarm.ts";
import { SIMULATOR } from "./kubelet.ts";
import { type Exit, hasEnded, type Pod, restartsAfter, type Stage, statusAt } from "./pods-status.ts";

/** What becomes of a pod: it stays pending, stays running and ready, or runs briefly and exits. */
export type Fate = "pending" | "running" | Exit;

export interface Surroundings {
  api: Api;
  node: string;
  decide(pod: Pod): Promise<Fate>;
  /** Asks for another step soon. */
  nudge(): void;
}

const BRIEFLY = 200;
const SIGTERM_EXIT = { exitCode: 143 };

/** Takes one pod from unscheduled to deleted, a write at a time. */
export class PodLife {
  pod: Pod;
  /** The first container's log. */
  log = "";
  readonly #around: Surroundings;
  readonly #ip = `10.244.${randomInt(256)}.${randomInt(1, 255)}`;
  readonly #waiting: ((exited: boolean) => void)[] = [];
  #fate: Fate | undefined;
  #asked = false;
  #resting = false;
  #cancelRest: (() => void) | undefined;

  constructor(pod: Pod, around: Surroundings) {
    this.pod = pod;
    this.#around = around;
  }

  /** Overrules the script. Resolves with whether the exit reached the pod's status. */
  finish(exit: Exit): Promise<boolean> {
    this.#fate = exit;
    this.#around.nudge();
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  /** Nothing more will happen to this pod. */
  close(): void {
    this.#cancelRest?.();
    this.#settle(false);
  }

  async step(pod: Pod): Promise<void> {
    this.pod = pod;
    const { nodeName, schedulingGates = [] } = pod.spec ?? {};
    if (nodeName && nodeName !== this.#around.node) return this.close();
    if (pod.metadata.deletionTimestamp) return this.#terminate();
    if (hasEnded(pod)) return this.close();
    if (!nodeName) return schedulingGates.length > 0 ? undefined : this.#bind();
    const [first] = pod.status?.containerStatuses ?? [];
    if (!first) return this.#report({ type: "creating" });
    if (this.#resting) return;

    const fate = this.#fate;
    if (fate === undefined) return this.#ask();
    if (fate === "pending") return;
    if (!first.state?.running) {
      await this.#report({ type: "running", ready: fate === "running" || !restartsAfter(pod, fate) });
      if (fate !== "running") this.#rest(BRIEFLY);
    } else if (fate !== "running") {
      await this.#exit(fate, first.restartCount);
    }
  }

  #ask(): void {
    if (this.#asked) return;
    this.#asked = true;
    void this.#around.decide(this.pod).then((fate) => {
      this.#fate ??= fate;
      this.#around.nudge();
    });
  }

  async #exit(exit: Exit, restarts: number): Promise<void> {
    const crashed = restartsAfter(this.pod, exit);
    this.log = exit.log ?? "";
    await this.#report({ type: crashed ? "crashed" : "ended", exit });
    // A finish() that came during the write is for the next run, if there is one.
    if (this.#fate !== exit) return;
    this.#settle(true);
    if (!crashed) return;
    this.#fate = undefined;
    this.#asked = false;
    this.#rest(Math.min(500 * 2 ** restarts, 30_000));
  }

  /** A kubelet reports a terminal phase before it lets a pod go, and the Job controller counts on it. */
  async #terminate(): Promise<void> {
    this.close();
    const { namespace, name, uid } = this.pod.metadata;
    if (!hasEnded(this.pod)) await this.#report({ type: "ended", exit: SIGTERM_EXIT });
    // At a grace period of 0, only finalizers still hold it.
    if ((this.pod.metadata as { deletionGracePeriodSeconds?: number }).deletionGracePeriodSeconds === 0) return;
    await this.#around.api.delete(kinds.Pod, { namespace, name }, { gracePeriodSeconds: 0, preconditions: { uid } });
  }

  async #bind(): Promise<void> {
    const { namespace, name, uid } = this.pod.metadata;
    await this.#around.api.transport.request({
      method: "POST",
      path: pathOf(kinds.Pod, { namespace, name, subresource: "binding" }),
      body: { apiVersion: "v1", kind: "Binding", metadata: { name, uid }, target: { name: this.#around.node } },
    });
  }

  async #report(stage: Stage): Promise<void> {
    const { namespace, name, resourceVersion } = this.pod.metadata;
    const patch = { metadata: { resourceVersion }, status: statusAt(this.pod, stage, this.#ip) };
    await this.#around.api.patch(kinds.Pod, { namespace, name, subresource: "status" }, patch, SIMULATOR);
  }

  #rest(ms: number): void {
    this.#resting = true;
    this.#cancelRest = setAlarm(Date.now() + ms, () => {
      this.#resting = false;
      this.#around.nudge();
    });
  }

  #settle(exited: boolean): void {
    for (const resolve of this.#waiting.splice(0)) resolve(exited);
  }
}
