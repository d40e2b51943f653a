import { randomUUID } from "node:crypto";
import type { App } from "../define/app.ts";
import { identityOf } from "../define/identity.ts";
import type { Transport } from "../kube/transport.ts";
import type { Executor } from "../queue/queue.ts";
import { formatKey, type PassReport } from "../reconcile/outcome.ts";
import { type Ending, runPass } from "../reconcile/pass.ts";
import { messageOf } from "../util/text.ts";
import type { HostLogger } from "./log.ts";

export interface ExecutorOptions {
  app: App;
  transport: Transport;
  log: HostLogger;
  /** Milliseconds that a controller may take. */
  timeout: number;
  onPass?: ((report: PassReport) => void) | undefined;
}

/** Runs passes in this process, and logs one line for each. */
export function createExecutor({ app, transport, timeout, onPass, ...options }: ExecutorOptions): Executor {
  return async ({ controller: name, namespace, name: object, cause, attempt = 0 }, lease) => {
    const controller = app.controllers.find((each) => each.name === name);
    if (!controller) return { type: "skipped" };
    const key = { controller: name, namespace, name: object };
    const log = options.log.child({ controller: name, key: formatKey(key), pass: randomUUID().slice(0, 8) });
    const identity = identityOf(app.name, name);

    const started = performance.now();
    const ending = await runPass({ controller, identity, key, cause, attempt, timeout, transport, lease, log });
    const { outcome, condition } = ending;
    const duration = performance.now() - started;
    logEnding(log, ending, { cause, attempt: attempt || undefined, ms: Math.round(duration) });
    onPass?.({ key, kind: controller.for.kind, outcome, condition, duration });
    return outcome;
  };
}

function logEnding(log: HostLogger, { outcome, error }: Ending, details: object): void {
  const fields = { outcome: outcome.type, ...details };
  if (outcome.type === "retry") {
    const stack = error instanceof Error ? error.stack : undefined;
    log.error({ ...fields, error: outcome.message, stack }, "pass ended");
  } else if (outcome.type === "stalled") {
    log.warn({ ...fields, error: outcome.message }, "pass ended");
  } else {
    log.info({ ...fields, why: error === undefined ? undefined : messageOf(error) }, "pass ended");
  }
}
