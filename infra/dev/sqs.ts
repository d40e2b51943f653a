import { type AppOptions, assemble, prepareWatcher } from "../../shared/hosts/assembly.ts";
import type { Host } from "../../shared/hosts/process.ts";
import { openQueue } from "../../shared/hosts/queue.ts";
import { pickControllers } from "../../shared/hosts/settings.ts";
import { startWatch, type WatchOptions } from "../../shared/hosts/watch.ts";
import { startWork } from "../../shared/hosts/work.ts";
import { planOf } from "../../shared/sources/watch/plan.ts";

/** Starts a worker, whose port is the host's, and a watcher, joined by the queues that the settings name. */
export async function startSplit(options: AppOptions, checkpoint: boolean): Promise<Host> {
  const { app, build, log, settings } = options;
  const worker = await startWork(options);
  const watcher = await (checkpoint ? startWatch : startForgetfulWatch)({
    plan: planOf(app, build),
    settings: { ...settings, LATCH_STATE_NAMESPACE: "default" },
    log,
  });
  return {
    port: worker.port,
    failed: Promise.race([watcher.failed, worker.failed]),
    async stop() {
      await Promise.all([watcher.stop(), worker.stop()]);
    },
  };
}

/** Emulated queues are not durable, and a watcher that knows so neither reads nor writes a checkpoint. */
function startForgetfulWatch(options: WatchOptions): Promise<Host> {
  return assemble(options, async (shared) => {
    const plan = { ...options.plan, controllers: pickControllers(options.plan.controllers, shared.settings) };
    const queue = await openQueue(plan.app, { works: false }, shared);
    const inlet = { durable: false, depth: queue.depth.bind(queue), send: queue.send.bind(queue) };
    const watch = await prepareWatcher(plan, inlet, shared);
    return { ...plan, start: () => [watch()] };
  });
}
