import { Api } from "../kube/api.ts";
import { flushOnStop } from "../observe/tracer.ts";
import type { Queue } from "../queue/queue.ts";
import { ReadAhead } from "../worker/read-ahead.ts";
import { type AppOptions, assemble, prepareWatcher, triggerRoutes } from "./assembly.ts";
import { localPasses } from "./local-passes.ts";
import type { Host } from "./process.ts";
import { openQueue } from "./queue.ts";

/** The watcher and the worker in one process. */
export function startRun(options: AppOptions): Promise<Host> {
  return assemble(options, async (shared) => {
    const { LATCH_QUEUE_URL, LATCH_NAMESPACES, LATCH_CONCURRENCY } = shared.settings;
    const { plan, execute } = localPasses(options, shared, (message) => readAhead?.take(message));
    // On SQS, other processes may wake keys and run passes.
    const readAhead: ReadAhead | undefined = LATCH_QUEUE_URL
      ? undefined
      : new ReadAhead(plan.controllers, new Api(shared.transport), LATCH_NAMESPACES);
    const queue = await openQueue(plan.app, { works: true }, shared);
    const inlet: Omit<Queue, "work"> = {
      durable: queue.durable,
      depth: () => queue.depth(),
      send(wakeups) {
        readAhead?.note(wakeups);
        return queue.send(wakeups);
      },
    };
    const watch = await prepareWatcher(plan, inlet, shared);
    const routes = triggerRoutes(plan, inlet, shared);
    return {
      ...plan,
      routes,
      start: () => [watch(), queue.work(readAhead?.around(execute) ?? execute, LATCH_CONCURRENCY)],
    };
  }).then(flushOnStop);
}
