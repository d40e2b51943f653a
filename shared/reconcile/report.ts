import type { Api } from "../kube/api.ts";
import type { Condition, KubeObject } from "../kube/types.ts";
import type { JsonObject } from "../util/json.ts";
import { messageOf } from "../util/text.ts";
import { conditionsFor, conditionsOf, reportedTypes, speaksForObject, stamp, type Verdict } from "./conditions.ts";
import { type PassEvent, recordEvent } from "./events.ts";
import type { Pass } from "./pass.ts";
import type { Findings } from "./result.ts";
import { StatusWriter } from "./status.ts";

/** Shows on an object what one pass made of it, through its status and its events. */
export class Reporter {
  readonly #pass: Pass;
  readonly #status: StatusWriter;
  /** The generation that was read, which is the one observed even if the spec has moved on since. */
  readonly #generation: number | undefined;
  readonly #events: PassEvent[] = [];

  constructor(pass: Pass, object: KubeObject) {
    const { controller, identity } = pass;
    this.#pass = pass;
    this.#generation = object.metadata.generation;
    this.#status = new StatusWriter(controller.for, object, identity.manager, reportedTypes(controller));
  }

  /** The condition that reports this controller's passes. */
  get condition(): Condition | undefined {
    return conditionsOf(this.#status.object).find(({ type }) => type === this.#pass.controller.condition);
  }

  earlierFields(): JsonObject {
    const fields = structuredClone(this.#status.earlier.fields);
    if (speaksForObject(this.#pass.controller)) delete fields.observedGeneration;
    return fields;
  }

  addEvent(event: PassEvent): void {
    this.#events.push(event);
  }

  success(api: Api, findings: Findings): Promise<void> {
    const verdict: Verdict = findings.pending
      ? { ...findings.pending, state: "reconciling" }
      : { state: "ready", reason: "Reconciled", message: "" };
    return this.#write(api, findings, verdict);
  }

  /** Keeps the earlier status, and warns unless the object already shows this failure. */
  async failure(api: Api, verdict: Verdict): Promise<void> {
    const { controller, cause } = this.#pass;
    const before = this.condition;
    const retrying = verdict.state === "reconciling";
    const repeated = retrying && before?.status === "False" && before.reason === verdict.reason;
    // Two controllers that wake on each other's status would otherwise trade new messages without a pause.
    const hold = repeated && controller.wakeOn === "any" && cause === "change";
    const warning: PassEvent = { type: "Warning", reason: verdict.reason, message: verdict.message };

    let shown = false;
    try {
      await this.#write(api, {}, hold ? { ...verdict, message: before.message } : verdict);
      shown = controller.condition !== undefined;
    } finally {
      const after = this.condition;
      const unchanged =
        before?.status === "False" && before.reason === after?.reason && before.message === after.message;
      if (!shown) this.addEvent({ ...warning, onceFor: [this.#generation, retrying || verdict.message] });
      else if (!repeated && !unchanged) this.addEvent(warning);
    }
  }

  /** Events are best effort: one that is refused never fails the pass. */
  async sendEvents(api: Api): Promise<void> {
    for (const event of this.#events.splice(0)) {
      await recordEvent(api, this.#pass.identity, this.#status.object, event).catch((error: unknown) => {
        this.#pass.log.warn({ reason: event.reason, error: messageOf(error) }, "could not record an event");
      });
    }
  }

  async #write(api: Api, findings: Findings, verdict: Verdict): Promise<void> {
    const { controller } = this.#pass;
    if (!controller.for.statusSubresource) return;
    const { earlier, object } = this.#status;
    const generation = controller.for.external ? undefined : this.#generation;
    const reported = reportedTypes(controller);
    const fields = findings.fields ?? earlier.fields;
    await this.#status.write(api, {
      fields: speaksForObject(controller) ? { ...fields, observedGeneration: generation } : fields,
      conditions: [
        ...conditionsFor(controller, verdict).map((input) => stamp(input, object, generation)),
        ...(findings.conditions?.map((input) => stamp(input, object, generation)) ??
          earlier.conditions.filter(({ type }) => !reported.includes(type))),
      ],
    });
  }
}
