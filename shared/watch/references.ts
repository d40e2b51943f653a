import { type Kind, type ObjectMeta, resourceName } from "../kube/types.ts";
import type { ControllerPlan } from "./plan.ts";
import { type Listener, Stream } from "./stream.ts";
import { changeOf, type Wiring } from "./wiring.ts";

/** Tells controllers of changes to a kind that they watch. Only their code knows which keys a change concerns. */
export class ReferenceWatch implements Listener {
  readonly stream: Stream;
  readonly controllers: readonly ControllerPlan[];
  readonly #wiring: Wiring;
  readonly #wakeAll: (controller: ControllerPlan) => void;

  constructor(
    kind: Kind,
    namespace: string | undefined,
    controllers: readonly ControllerPlan[],
    wakeAll: (controller: ControllerPlan) => void,
    wiring: Wiring,
  ) {
    this.controllers = controllers;
    this.#wiring = wiring;
    this.#wakeAll = wakeAll;
    this.stream = new Stream({ role: "watches", kind, namespace }, this, wiring);
  }

  listing(): void {}

  listed(): void {}

  /** A list does not show what changed or was deleted, so every object that might refer to one is woken. */
  synced(): void {
    for (const controller of this.controllers) this.#wakeAll(controller);
  }

  changed(meta: ObjectMeta): void {
    const subject = { resource: resourceName(this.stream.source.kind), namespace: meta.namespace, name: meta.name };
    const change = changeOf(this.stream, meta, this.#wiring);
    for (const { name: controller } of this.controllers) {
      this.#wiring.outbox.add({ type: "changed", controller, ...subject, cause: "change" }, change);
    }
  }
}
