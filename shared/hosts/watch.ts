import type { Plan } from "../watch/plan.ts";
import { assemble, prepareWatcher } from "./assembly.ts";
import type { Host, HostOptions } from "./process.ts";
import { openQueue } from "./queue.ts";
import { pickControllers } from "./settings.ts";

export interface WatchOptions extends HostOptions {
  plan: Plan;
}

/** The watcher alone. It runs no controller code, and two can run side by side. */
export function startWatch(options: WatchOptions): Promise<Host> {
  return assemble(options, async (shared) => {
    const plan = { ...options.plan, controllers: pickControllers(options.plan.controllers, shared.settings) };
    const queue = await openQueue(plan.app, { works: false, needsSqs: "A watcher sends its keys to SQS" }, shared);
    const watch = await prepareWatcher(plan, queue, shared);
    return { ...plan, start: () => [watch()] };
  });
}
