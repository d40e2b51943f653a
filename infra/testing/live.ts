import type { Host } from "../../shared/hosts/process.ts";
import { startRun } from "../../shared/hosts/run.ts";
import { readSettings } from "../../shared/hosts/settings.ts";
import type { Outcome } from "../../shared/reconcile/common/outcome.ts";
import { createExecutor, type ExecutorOptions } from "../../shared/worker/local-executor.ts";
import type { Executor } from "../../shared/worker/worker.ts";
import type { Driver, Variables } from "./driver.ts";
import { breathe, millisecondsOf, type Patience } from "./settle.ts";
import { Line } from "./writes.ts";

export interface RunOptions extends Patience {
  /** `LATCH_*` settings and the app's own, over those of the namespace. */
  env?: Variables | undefined;
  /** Another way into the same cluster, such as a fault proxy or a service account. */
  kubeconfig?: string | undefined;
}

/** The watcher and a worker, as `kubelatch run` has them. */
export interface RunningApp {
  /** Resolves when running passes have finished. */
  stop(): Promise<void>;
  /** Stops it if it is running, and starts it afresh. `options` go over the first ones. */
  restart(options?: RunOptions): Promise<void>;
}

/** Starts a host, and resolves once it is watching. */
export async function startLive(driver: Driver, options: RunOptions & { kubeconfig: string }): Promise<Host> {
  const env = { ...driver.env, ...options.env, KUBECONFIG: options.kubeconfig, PORT: "0" };
  const settings = readSettings(env);
  const deadline = Date.now() + millisecondsOf(options);
  const host = await startRun({
    app: driver.app(env),
    build: "test",
    settings,
    env,
    log: driver.log,
    // A durable queue keeps its timers in real time.
    clock: settings.LATCH_QUEUE_URL ? undefined : driver.clock,
    createExecutor: (given) => recordingExecutor(driver, given, settings.LATCH_QUEUE_URL !== undefined),
  });

  for (let looks = 0; host.problems().length > 0; looks++) {
    const late = new Error(`the app did not become ready: ${host.problems().join("; ")}`);
    const failure = Date.now() > deadline ? late : await Promise.race([host.failed, breathe(looks)]);
    if (!failure) continue;
    await host.stop();
    throw failure;
  }
  return host;
}

/** Runs passes on this test's own objects only, and records each with its writes. */
function recordingExecutor(driver: Driver, given: ExecutorOptions, durable: boolean): Executor {
  const options = { ...given, clock: driver.clock };
  const unrecorded = createExecutor(options);
  return async (message, lease, origin) => {
    const controller = options.app.controllers.find(({ name }) => name === message.controller);
    if (!controller || message.type === "changed") return unrecorded(message, lease, origin);
    if (!driver.territory.holds(controller.for, message.name)) return { type: "skipped" };
    const line = new Line(options.transport, undefined);
    const outcome = await createExecutor({ ...options, transport: line.transport })(message, lease, origin);
    if (outcome.type !== "elsewhere") driver.record(controller, message, line.writes, outcome);
    return durable ? inRealTime(outcome, driver.clock.lead) : outcome;
  };
}

function inRealTime(outcome: Outcome, lead: number): Outcome {
  if (outcome.type === "retry" && outcome.notBefore) return { ...outcome, notBefore: outcome.notBefore - lead };
  if (!("requeue" in outcome && outcome.requeue && "at" in outcome.requeue)) return outcome;
  return { ...outcome, requeue: { at: outcome.requeue.at - lead } };
}
