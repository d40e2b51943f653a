import { type AppOptions, assemble, prepareWatcher, triggerRoutes } from "./assembly.ts";
import { localPasses } from "./local-passes.ts";
import type { Host } from "./process.ts";
import { openQueue } from "./queue.ts";

/** The watcher and the worker in one process. */
export function startRun(options: AppOptions): Promise<Host> {
  return assemble(options, async (shared) => {
    const { plan, execute } = localPasses(options, shared);
    const queue = await openQueue(plan.app, { works: true }, shared);
    const watch = await prepareWatcher(plan, queue, shared);
    const routes = triggerRoutes(plan, queue, shared);
    return { ...plan, routes, start: () => [watch(), queue.work(execute, shared.settings.LATCH_CONCURRENCY)] };
  });
}
