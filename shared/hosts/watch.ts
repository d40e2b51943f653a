import { flushOnStop } from "../observe/tracer.ts";
import type { Plan } from "../sources/watch/plan.ts";
import { prepareDispatcher } from "../worker/http-executor.ts";
import { assemble, prepareWatcher, triggerRoutes } from "./assembly.ts";
import type { Host, HostOptions } from "./process.ts";
import { openQueue } from "./queue.ts";
import { pickControllers } from "./settings.ts";

export interface WatchOptions extends HostOptions {
  plan: Plan;
}

const NEEDS_SQS = "With no LATCH_FUNCTION_URL a watcher sends its keys to SQS";

/** The watcher, which also dispatches keys if there is a function. It runs no controller code. Two can share SQS. */
export function startWatch(options: WatchOptions): Promise<Host> {
  return assemble(options, async (shared) => {
    const plan = { ...options.plan, controllers: pickControllers(options.plan.controllers, shared.settings) };
    const dispatch = prepareDispatcher(plan.app, shared);
    const queue = await openQueue(plan.app, dispatch ? { works: true } : { works: false, needsSqs: NEEDS_SQS }, shared);
    const watch = await prepareWatcher(plan, queue, shared, dispatch !== undefined);
    const routes = triggerRoutes(plan, queue, shared);
    return { ...plan, routes, start: () => (dispatch ? [watch(), dispatch(queue)] : [watch()]) };
  }).then(flushOnStop);
}
