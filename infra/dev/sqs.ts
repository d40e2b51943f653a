import type { AppOptions } from "../../shared/hosts/local-passes.ts";
import type { Host } from "../../shared/hosts/process.ts";
import { startWatch } from "../../shared/hosts/watch.ts";
import { startWork } from "../../shared/hosts/work.ts";
import { planOf } from "../../shared/sources/watch/plan.ts";

/** Starts a worker, whose port is the host's, and a watcher, joined by the queues that the settings name. */
export async function startSplit(options: AppOptions, checkpoint: boolean): Promise<Host> {
  const { app, build, log, settings } = options;
  const worker = await startWork(options);
  const watcher = await startWatch({
    plan: planOf(app, build),
    settings: { ...settings, LATCH_STATE_NAMESPACE: "default" },
    log,
    checkpoint,
  });
  return {
    port: worker.port,
    problems: () => [...watcher.problems(), ...worker.problems()],
    failed: Promise.race([watcher.failed, worker.failed]),
    async stop() {
      await Promise.all([watcher.stop(), worker.stop()]);
    },
  };
}
