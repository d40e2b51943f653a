import { randomUUID } from "node:crypto";
import { includesKind } from "../define/access.ts";
import type { App } from "../define/app.ts";
import { identityOf } from "../define/identity.ts";
import { readAppSettings } from "../define/variables.ts";
import type { Transport } from "../kube/transport.ts";
import type { HostLogger } from "../observe/log.ts";
import { type TraceIds, tracePass } from "../observe/pass-span.ts";
import type { FinishedPass } from "../observe/series.ts";
import type { Message } from "../queue/message.ts";
import type { Executor } from "../queue/queue.ts";
import { formatKey, type Key, type Outcome } from "../reconcile/common/outcome.ts";
import type { Pass } from "../reconcile/common/pass-input.ts";
import { runPass } from "../reconcile/pass.ts";
import { mapChange, sharedPrimaryList } from "../reconcile/references.ts";
import { messageOf, stackOf } from "../util/text.ts";

export interface ExecutorOptions {
  app: App;
  build: string;
  transport: Transport;
  log: HostLogger;
  /** Milliseconds that a controller may take. */
  timeout: number;
  /** Where the app's own settings are read from. `process.env` unless given. */
  env?: NodeJS.ProcessEnv | undefined;
  /** All unless given. */
  namespaces?: readonly string[] | undefined;
  /** A message's object, if the host already has a reading that is fresh enough. */
  listed?: ((message: Message) => Pass["listed"]) | undefined;
  /** The controllers' clock. */
  now?: () => number;
  onPass?: ((report: FinishedPass) => void) | undefined;
}

/** How long a wake-up waits for the build that it names. Then the upgrade is taken to have been rolled back. */
const BUILD_PATIENCE = 3_600_000;
/** How long a wake-up waits for a worker that has its controller. A resync replaces it well before then. */
const CONTROLLER_PATIENCE = 86_400_000;

/** Runs passes in this process, and logs one line for each. Throws a `SetupError` if the app lacks a setting. */
export function createExecutor(options: ExecutorOptions): Executor {
  const { app, build, transport, timeout, namespaces, onPass, env = process.env, now = () => Date.now() } = options;
  const prepared = new Map(
    app.controllers.map((controller) => {
      const identity = identityOf(app.name, controller.name);
      const siblings = app.controllers
        .filter((other) => other !== controller && includesKind([other.for], controller.for))
        .map(({ name }) => identityOf(app.name, name).manager);
      const common = { controller, identity, siblings, transport, timeout, namespaces, now };
      const settings = readAppSettings(app, controller, env);
      return [controller.name, { common: { ...common, settings }, listPrimaries: sharedPrimaryList(common) }];
    }),
  );

  const mentioned = new Set<string>();
  function leave(why: string): Outcome {
    if (mentioned.size < 100 && !mentioned.has(why)) {
      mentioned.add(why);
      options.log.warn({ why }, "keeping a message for another worker");
    }
    return { type: "elsewhere" };
  }

  const logOf = (key: Key, ids?: TraceIds): HostLogger =>
    options.log.child({ controller: key.controller, key: formatKey(key), pass: randomUUID().slice(0, 8), ...ids });

  return async (message, lease, queuedAt) => {
    const { controller, namespace, name, resource, cause, source, attempt = 0, since = Date.now() } = message;
    const key = { controller, namespace, name };
    const { common, listPrimaries } = prepared.get(controller) ?? {};
    if (!common || !listPrimaries) {
      if (Date.now() - since < CONTROLLER_PATIENCE) return leave(`this worker has no controller "${controller}"`);
      logOf(key).error("dropped a wake-up: no worker has had this controller for a day");
      return { type: "skipped" };
    }
    if (message.build && message.build !== build && Date.now() - since < BUILD_PATIENCE) {
      return leave(`it is for build ${message.build}, and this is ${build}`);
    }
    if (message.type === "wake" && common.controller.for.scope === "Namespaced" && !namespace) {
      logOf(key).warn({ why: "it names no namespace" }, "discarded a malformed message");
      return { type: "skipped" };
    }

    const listed = message.type === "wake" ? options.listed?.(message) : undefined;
    return tracePass(message, transport, async (traced, ids) => {
      const log = logOf(key, ids);
      const pass = { key, cause, attempt, lease, log, listed, ...common, transport: traced };
      if (message.type === "changed") {
        const outcome = await mapChange(pass, resource ?? "", listPrimaries);
        if (outcome.type === "retry") log.error({ resource, error: outcome.message }, "cannot map a change to keys");
        if (outcome.type === "wake") log.debug({ resource, keys: outcome.keys.length }, "mapped a change to keys");
        return outcome;
      }

      const waited = queuedAt === undefined ? undefined : Math.max(Date.now() - queuedAt, 0);
      const started = performance.now();
      const outcome = await runPass(pass);
      const duration = performance.now() - started;
      logEnding(log, outcome, { cause, source, attempt: attempt || undefined, ms: Math.round(duration) });
      onPass?.({ key, kind: common.controller.for.kind, outcome, attempt, duration, waited });
      return outcome;
    });
  };
}

function logEnding(log: HostLogger, outcome: Outcome, details: object): void {
  const error = outcome.details?.error;
  const fields = { outcome: outcome.type, ...details };
  if (outcome.type === "retry") {
    const stack = stackOf(error);
    log.error({ ...fields, error: outcome.message, stack }, "pass ended");
  } else if (outcome.type === "stalled") {
    log.warn({ ...fields, error: outcome.message }, "pass ended");
  } else {
    log.info({ ...fields, why: error === undefined ? undefined : messageOf(error) }, "pass ended");
  }
}
