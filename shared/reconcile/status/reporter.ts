import type { Failure } from "../../define/controller-options.ts";
import type { ConditionInput, Result } from "../../define/result.ts";
import type { Api } from "../../kube/api.ts";
import type { Condition, KubeObject } from "../../kube/types.ts";
import type { JsonObject } from "../../util/json.ts";
import { settleAll } from "../../util/settle.ts";
import { messageOf } from "../../util/text.ts";
import type { Pass } from "../common/pass-input.ts";
import { conditionsFor, findCondition, reportedTypes, speaksForObject, stamp, type Verdict } from "./conditions.ts";
import { type PassEvent, recordEvent } from "./events.ts";
import { contested } from "./own-status.ts";
import { checkResult } from "./result.ts";
import { StatusWriter } from "./writer.ts";

/** A failure is retried anyway, so reporting one does not wait long for a failing API server. */
const REPORT_PATIENCE = 1000;

/** Shows on an object what one pass made of it, through its status and its events. */
export class Reporter {
  readonly #pass: Pass;
  readonly #events: PassEvent[] = [];
  #warning: PassEvent | undefined;
  #writer: StatusWriter | undefined;
  /** The generation that was read, which is the one observed even if the spec has moved on since. */
  #generation: number | undefined;
  #saving: Promise<unknown> = Promise.resolve();

  constructor(pass: Pass) {
    this.#pass = pass;
  }

  /** Takes the reading that the pass works from, and gives it back. */
  begin(object: KubeObject): KubeObject {
    const { controller, identity, dryRun } = this.#pass;
    const types = [...reportedTypes(controller), ...(controller.conditionTypes ?? [])];
    this.#writer = new StatusWriter(controller.for, object, identity.manager, types, dryRun ? 0 : undefined);
    this.#generation = object.metadata.generation;
    return object;
  }

  get #status(): StatusWriter {
    if (!this.#writer) throw new Error("the object has not been read");
    return this.#writer;
  }

  /** The object as the pass last saw it. */
  get object(): KubeObject {
    return this.#status.object;
  }

  /** The condition that reports this controller's passes. */
  get condition(): Condition | undefined {
    return findCondition(this.#writer?.object, this.#pass.controller.condition ?? "");
  }

  get status(): unknown {
    return this.#writer?.object.status;
  }

  notice(object: KubeObject): void {
    this.#status.notice(object);
  }

  earlierFields(): JsonObject {
    const fields = structuredClone(this.#status.earlier.fields);
    if (speaksForObject(this.#pass.controller)) delete fields.observedGeneration;
    return fields;
  }

  earlierConditions(): Condition[] {
    const reported = reportedTypes(this.#pass.controller);
    return structuredClone(this.#status.earlier.conditions.filter(({ type }) => !reported.includes(type)));
  }

  addEvent(event: PassEvent): void {
    this.#events.push(event);
  }

  /** Merges over our fields in mid-pass. Calls take turns, so that each builds on the one before. */
  save(api: Api, partial: object): Promise<void> {
    const saved = this.#saving.then(() => {
      const { status: fields } = checkResult(this.#pass.controller, { status: partial });
      const { earlier } = this.#status;
      const kept = Object.entries(earlier.fields).filter(([field]) => !Object.hasOwn(partial, field));
      return this.#status.write(api, { ...earlier, fields: { ...Object.fromEntries(kept), ...fields } });
    });
    this.#saving = saved;
    return saved;
  }

  success(api: Api, result: Result<JsonObject>): Promise<void> {
    const verdict: Verdict = result.pending
      ? { ...result.pending, state: "reconciling" }
      : { state: "ready", reason: "Reconciled", message: "" };
    return this.#write(api, result, verdict);
  }

  /** Gives up every field and condition of ours. */
  async withdraw(api: Api): Promise<void> {
    if (this.#pass.controller.for.statusSubresource) await this.#status.write(api, { fields: {}, conditions: [] });
  }

  /** Keeps the earlier status, and warns unless the object already shows this failure. */
  async failure(api: Api, failure: Failure): Promise<void> {
    if (!this.#writer) return;
    const { controller, cause } = this.#pass;
    const { terminal, message } = failure;
    const before = this.condition;
    const failing = before?.status === "False" && before.reason === failure.reason;
    // Two controllers that wake on each other's status would otherwise trade new messages without a pause.
    const hold = failing && !terminal && controller.wakeOn === "any" && cause === "change";
    const verdict: Verdict = {
      state: terminal ? "stalled" : "reconciling",
      reason: failure.reason,
      message: hold ? before.message : message,
    };
    const { reason = failure.reason, ...result } = this.#askHook(failure);
    const warning: PassEvent = { type: "Warning", reason, message };
    const once = { ...warning, onceFor: [this.#generation, terminal && message] };

    // Until the status shows it, only the event can.
    this.#warning = once;
    await this.#write(api, result, verdict, REPORT_PATIENCE);
    const after = this.condition;
    const known = before?.status === "False" && before.reason === after?.reason;
    const repeated = known && (!terminal || before.message === after.message);
    if (controller.condition) this.#warning = repeated ? undefined : warning;
  }

  get hasEvents(): boolean {
    return this.#events.length > 0 || this.#warning !== undefined;
  }

  /** One that is refused does not stop the rest. */
  async sendEvents(api: Api): Promise<void> {
    const { identity } = this.#pass;
    const events = [...(this.#warning ? [this.#warning] : []), ...this.#events];
    await settleAll(events, (event) => recordEvent(api, identity, this.object, event), 1);
  }

  /** Two controllers that set one field differently would wake each other for ever, so the first one keeps it. */
  #requireUncontested(fields: JsonObject): void {
    for (const manager of this.#pass.siblings) {
      const path = contested(this.object, fields, manager);
      if (path) throw new Error(`${path} is already set by ${manager}: only one controller may return it`);
    }
  }

  #askHook(failure: Failure): Result<JsonObject> & { reason?: string | undefined } {
    const { controller, log, now } = this.#pass;
    if (!controller.onFailure) return {};
    try {
      const earlier = { status: this.earlierFields(), conditions: this.earlierConditions() };
      const given = { ...earlier, object: structuredClone(this.object), now: new Date(now()) };
      const { reason, ...result } = controller.onFailure(failure, given) ?? {};
      return { ...checkResult(controller, result), reason };
    } catch (error) {
      log.error({ error: messageOf(error) }, "onFailure failed");
      return {};
    }
  }

  async #write(api: Api, result: Result<JsonObject>, verdict: Verdict, patience?: number): Promise<void> {
    const { controller, now } = this.#pass;
    if (!controller.for.statusSubresource) return;
    const generation = controller.for.external ? undefined : this.#generation;
    const stamped = (input: ConditionInput): Condition => stamp(input, this.object, generation, now());
    const fields = result.status ?? this.#status.earlier.fields;
    if (result.status) this.#requireUncontested(fields);
    const wanted = {
      fields: speaksForObject(controller) ? { ...fields, observedGeneration: generation } : fields,
      conditions: [
        ...conditionsFor(controller, verdict).map(stamped),
        ...(result.conditions?.map(stamped) ?? this.earlierConditions()),
      ],
    };
    await this.#status.write(api, wanted, { patience, last: true });
  }
}
