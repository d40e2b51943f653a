import type { Executor } from "../queue/queue.ts";
import { type Plan, planOf } from "../sources/watch/plan.ts";
import { createExecutor, type ExecutorOptions } from "../worker/local-executor.ts";
import type { AppOptions, Shared } from "./assembly.ts";
import { pickControllers } from "./settings.ts";

/** The controllers that the settings pick, ready to run in this process and counted in its metrics. */
export function localPasses(
  { build, onPass, ...options }: AppOptions,
  shared: Shared,
  listed?: ExecutorOptions["listed"],
): { plan: Plan; execute: Executor } {
  const { settings, log, transport, metrics } = shared;
  const app = { ...options.app, controllers: pickControllers(options.app.controllers, settings) };
  metrics.trackControllers(
    app.controllers.map(({ name }) => name),
    settings.LATCH_CONCURRENCY,
  );
  const execute = createExecutor({
    app,
    build,
    transport,
    log,
    env: shared.env,
    listed,
    namespaces: settings.LATCH_NAMESPACES,
    timeout: settings.LATCH_TIMEOUT,
    onPass(report) {
      metrics.pass(report);
      onPass?.(report);
    },
  });
  return { plan: planOf(app, build), execute: metrics.trackActive(execute) };
}
