import { assemble, type Part, prepareWatcher, triggerRoutes } from "../../shared/hosts/assembly.ts";
import type { Host } from "../../shared/hosts/process.ts";
import { openQueue } from "../../shared/hosts/queue.ts";
import { readSettings } from "../../shared/hosts/settings.ts";
import type { Transport } from "../../shared/kube/transport.ts";
import { followUp } from "../../shared/queue/follow-up.ts";
import { dueTime } from "../../shared/queue/memory/queue.ts";
import { groupOf } from "../../shared/queue/message.ts";
import type { Executor, Queue } from "../../shared/queue/queue.ts";
import type { Outcome } from "../../shared/reconcile/common/outcome.ts";
import { planOf } from "../../shared/sources/watch/plan.ts";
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
  const plan = planOf(driver.app(env), "test");
  const timers = new Map<string, () => void>();
  let parts: Part[] = [];
  const host = await assemble({ settings, env, log: driver.log }, async (shared) => {
    const queue = await openQueue(plan.app, { works: true }, shared);
    const watch = await prepareWatcher(plan, queue, shared);
    const execute = onClock(driver, queue, timers, recording(driver, shared.transport, env));
    const start = (): Part[] => {
      parts = [watch(), queue.work(execute, settings.LATCH_CONCURRENCY)];
      return parts;
    };
    return { ...plan, routes: triggerRoutes(plan, queue, shared), start };
  });
  async function stop(): Promise<void> {
    await host.stop();
    for (const cancel of timers.values()) cancel();
  }

  for (let looks = 0; ; looks++) {
    const problems = parts.flatMap((part) => part.problems());
    if (problems.length === 0) return { ...host, stop };
    const late = Date.now() > deadline && new Error(`the app did not become ready: ${problems.join("; ")}`);
    const failure = late || (await Promise.race([host.failed, breathe(looks)]));
    if (failure) throw await stop().then(() => failure);
  }
}

function recording(driver: Driver, transport: Transport, env: Variables): Executor {
  const { controllers } = driver.app(env);
  const shared = driver.executor(transport, env);
  return async (message, lease, queuedAt) => {
    const controller = controllers.find(({ name }) => name === message.controller);
    if (!controller || message.type === "changed") return shared(message, lease, queuedAt);
    if (!driver.territory.holds(controller.for, message.name)) return { type: "skipped" };
    const line = new Line(transport, undefined);
    const outcome = await driver.executor(line.transport, env)(message, lease, queuedAt);
    if (outcome.type !== "elsewhere") driver.record(controller, message, line.writes, outcome);
    return outcome;
  };
}

/** Keeps the timers on the test's clock in place of the in-memory queue. A durable queue keeps its own. */
function onClock({ clock }: Driver, queue: Queue, timers: Map<string, () => void>, execute: Executor): Executor {
  return async (message, lease, queuedAt) => {
    const group = groupOf(message);
    timers.get(group)?.();
    const outcome = await execute(message, lease, queuedAt);
    if (queue.durable) return inRealTime(outcome, clock.lead);
    const { timer } = followUp(message, outcome);
    if (!timer) return outcome;
    const due = dueTime(timer.when, clock.now().getTime());
    const wake = (): void => void queue.send([{ message: timer.message, id: `${group}@${due}` }]);
    timers.set(group, clock.setAlarm(due, wake));
    // The queue still counts the failures, but its own retry never comes.
    return outcome.type === "retry" ? { ...outcome, notBefore: Number.MAX_SAFE_INTEGER } : { type: "done" };
  };
}

function inRealTime(outcome: Outcome, lead: number): Outcome {
  if (outcome.type === "retry" && outcome.notBefore) return { ...outcome, notBefore: outcome.notBefore - lead };
  if (!("requeue" in outcome && outcome.requeue && "at" in outcome.requeue)) return outcome;
  return { ...outcome, requeue: { at: outcome.requeue.at - lead } };
}
