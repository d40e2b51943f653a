import { flushOnStop } from "../observe/tracer.ts";
import { type AppOptions, assemble, triggerRoutes } from "./assembly.ts";
import { localPasses } from "./local-passes.ts";
import type { Host } from "./process.ts";
import { openQueue } from "./queue.ts";

/** Takes keys from SQS and runs their passes, and fires timers. Any number can run side by side. */
export function startWork(options: AppOptions): Promise<Host> {
  return assemble(options, async (shared) => {
    const { plan, execute } = localPasses(options, shared);
    const queue = await openQueue(plan.app, { works: true, needsSqs: "A worker takes its keys from SQS" }, shared);
    const routes = triggerRoutes(plan, queue, shared);
    return { ...plan, routes, start: () => [queue.work(execute, shared.settings.LATCH_CONCURRENCY)] };
  }).then(flushOnStop);
}
