import { identityOf } from "../../define/identity.ts";
import { satisfies } from "../../kube/selector.ts";
import type { ObjectMeta } from "../../kube/types.ts";
import type { Message } from "../../queue/message.ts";
import { formatKey } from "../../reconcile/common/outcome.ts";
import { pause } from "../../util/alarm.ts";
import { retryDelay } from "../../util/retry.ts";
import { messageOf } from "../../util/text.ts";
import type { ControllerPlan } from "./plan.ts";
import { observe, type Seen, type WakeRules, wakes } from "./rules.ts";
import { type Listener, Stream } from "./stream.ts";
import { changeOf, type Wiring } from "./wiring.ts";

/** Long enough for the second in a write time to have passed. */
const LATER = 1000;

/** Wakes one controller's own objects, in one namespace or all. */
export class Primaries implements Listener {
  readonly controller: ControllerPlan;
  readonly stream: Stream;
  readonly #wiring: Wiring;
  readonly #rules: WakeRules;
  readonly #finalizer: string;
  readonly #seen = new Map<string, Seen>();
  /** Whether this build has yet to wake every object. */
  #fresh = true;
  /** Whether every object is owed a wake-up from a list that has not yet begun. */
  #owed = false;
  #sweeping = false;

  constructor(controller: ControllerPlan, namespace: string | undefined, wiring: Wiring) {
    const { manager, finalizer } = identityOf(wiring.plan.app, controller.name);
    this.#finalizer = finalizer;
    this.controller = controller;
    this.#wiring = wiring;
    this.#rules = { manager, finalizer, wakeOn: controller.wakeOn };
    this.stream = new Stream({ role: `for ${controller.name}`, kind: controller.for, namespace }, this, wiring);
  }

  /** The position from which a restart loses nothing, if there is one. */
  get safePosition(): string | undefined {
    return this.#owed || this.#sweeping ? undefined : this.stream.position;
  }

  resume(position: string | undefined): void {
    this.stream.position = position;
    this.#fresh = position === undefined;
  }

  /** Wakes every object, from a list that begins after this call. */
  wakeAll(): void {
    this.#owed = true;
    void this.#sweep();
  }

  listing(): void {
    this.#seen.clear();
    this.#owed = false;
  }

  listed(meta: ObjectMeta, overtaken: boolean): void {
    if (!this.#concerns(meta)) return;
    if (!overtaken) this.#seen.set(formatKey(meta), observe(meta, this.#rules));
    const { outbox, plan, split } = this.#wiring;
    const message = this.#message(meta, this.#fresh ? "start" : "resync");
    outbox.addBulk(this.#fresh && split ? { ...message, build: plan.build } : message);
  }

  synced(): void {
    this.#fresh = false;
    void this.#sweep();
  }

  changed(meta: ObjectMeta, deleted: boolean): void {
    const name = formatKey(meta);
    if (!this.#concerns(meta)) return void this.#seen.delete(name);
    const now = observe(meta, this.#rules);
    const when = deleted ? "now" : wakes(this.#seen.get(name), now, meta, this.#rules);
    if (deleted) this.#seen.delete(name);
    else this.#seen.set(name, now);
    if (when === "no") return;
    const message = this.#message(meta, "change");
    this.#wiring.outbox.add(message, changeOf(this.stream, meta, this.#wiring), when === "later" ? LATER : 0);
  }

  /** The selector is applied here, not by the server, or an object that left it unseen would keep its finalizer. */
  #concerns({ labels, finalizers }: ObjectMeta): boolean {
    return satisfies(labels, this.controller.selector) || finalizers?.includes(this.#finalizer) === true;
  }

  #message({ namespace, name }: ObjectMeta, cause: string): Message {
    return { type: "wake", controller: this.controller.name, namespace, name, cause };
  }

  /** Pays what is owed beside the watch, so that changes keep flowing. A stream that is listing pays by itself. */
  async #sweep(): Promise<void> {
    const { outbox, log, signal } = this.#wiring;
    if (this.#sweeping) return;
    this.#sweeping = true;
    for (let failures = 0; this.#owed && this.stream.position !== undefined && !signal.aborted; ) {
      this.#owed = false;
      try {
        await this.#wiring.room();
        await this.stream.each((meta) => this.#concerns(meta) && outbox.addBulk(this.#message(meta, "resync")));
      } catch (error) {
        this.#owed = true;
        if (failures === 0 && !signal.aborted) {
          log.warn({ resource: this.stream.name, error: messageOf(error) }, "a resync's list failed; trying again");
        }
        await pause(retryDelay(failures++), signal);
      }
    }
    this.#sweeping = false;
  }
}
