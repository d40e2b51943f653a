import type { App } from "../../shared/define/app.ts";
import type { Controller } from "../../shared/define/controller.ts";
import { pickControllers, readSettings } from "../../shared/hosts/settings.ts";
import type { Transport } from "../../shared/kube/transport.ts";
import { createLogger, logPass } from "../../shared/observe/log.ts";
import { groupOf, type Message } from "../../shared/queue/message.ts";
import type { Outcome } from "../../shared/reconcile/common/outcome.ts";
import { settleAll } from "../../shared/util/settle.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { createExecutor } from "../../shared/worker/local-executor.ts";
import type { Executor } from "../../shared/worker/worker.ts";
import { MovableClock } from "./clock.ts";
import type { Territory } from "./objects.ts";
import { Line, type Saboteur } from "./writes.ts";

export type Variables = Readonly<Record<string, string | undefined>>;

/** A pass that has ended. */
export interface PassRecord {
  controller: string;
  kind: string;
  name: string;
  /** What woke it, such as `change`, `child` or `timer`. `test` if the test ran it. */
  cause: string;
  /** `retry` is a failure that may clear, `stalled` one that needs a change, and `again` a pass that was overtaken. */
  outcome: "done" | "pending" | "retry" | "stalled" | "again" | "skipped" | "crashed";
  /** Why it failed. */
  error?: string | undefined;
  /** When it asked to be run again, by the test's clock. */
  requeueAt?: Date | undefined;
  /** What it sent, such as `PATCH sites/hello/status`. */
  writes: string[];
}

/** Runs an app's passes on one test's objects, and records them. */
export class Driver {
  readonly territory: Territory;
  readonly clock = new MovableClock();
  readonly passes: PassRecord[] = [];
  readonly logs: Record<string, unknown>[] = [];
  readonly log = createLogger({ level: "info", destination: { write: (line) => this.logs.push(JSON.parse(line)) } });
  readonly env: Variables;
  saboteur: Saboteur | undefined;
  readonly #app: App | undefined;
  readonly #failures = new Map<string, number>();

  constructor(territory: Territory, app: App | undefined, env: Variables = {}) {
    this.territory = territory;
    this.#app = app;
    this.env = { LATCH_NAMESPACES: territory.namespace, LATCH_STATE_NAMESPACE: territory.namespace, ...env };
  }

  /** The app, with the controllers that the settings pick. */
  app(env = this.env): App {
    if (!this.#app) throw new SetupError("There is no app to run. Give one: cluster.namespace({ app })");
    return pickControllers(this.#app, readSettings(env));
  }

  /** An executor that shares nothing with any before it. */
  #executor(transport: Transport): Executor {
    const { log, env, clock } = this;
    const { LATCH_TIMEOUT: timeout, LATCH_NAMESPACES: namespaces } = readSettings(env);
    const host = { build: "test", log, timeout, namespaces, env, clock, onPass: logPass };
    return createExecutor({ ...host, app: this.app(), transport });
  }

  /** Records a pass. One that crashed has no outcome. */
  record(
    { name: controller, for: { kind } }: Controller,
    message: Message,
    writes: string[],
    outcome?: Outcome,
  ): PassRecord {
    const requeue = outcome && "requeue" in outcome ? outcome.requeue : undefined;
    const record: PassRecord = {
      controller,
      kind,
      name: message.name,
      cause: message.cause,
      outcome: (outcome?.type ?? "crashed") as PassRecord["outcome"],
      error: outcome && "message" in outcome ? outcome.message : undefined,
      requeueAt: requeue && new Date("at" in requeue ? requeue.at : this.clock.now().getTime() + requeue.after),
      writes,
    };
    this.passes.push(record);
    return record;
  }

  async pass(controller: Controller, name: string): Promise<PassRecord> {
    const namespace = controller.for.scope === "Namespaced" ? this.territory.namespace : undefined;
    const message: Message = { type: "wake", controller: controller.name, namespace, name, cause: "test" };
    const attempt = this.#failures.get(groupOf(message)) ?? 0;
    const line = new Line(this.territory.api.transport, this.saboteur);
    const execute = this.#executor(line.transport);
    const ended = await Promise.race([execute({ ...message, attempt }, line.lease), line.crashed]);
    const outcome = line.lease.held() ? ended : await line.crashed;
    if (outcome?.type !== "again") this.#failures.set(groupOf(message), outcome?.type === "retry" ? attempt + 1 : 0);
    return this.record(controller, message, line.writes, outcome);
  }

  /** One pass on every key, one at a time, so that the order of writes is the same in every run. */
  async round(): Promise<PassRecord[]> {
    const records: PassRecord[] = [];
    for (const controller of this.app().controllers) {
      const primaries = await this.territory.list(controller.for);
      records.push(...(await settleAll(primaries, ({ metadata }) => this.pass(controller, metadata.name), 1)));
    }
    return records;
  }
}
