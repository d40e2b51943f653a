import type { App } from "../define/app.ts";
import { healthRoutes } from "../http/health.ts";
import { listen } from "../http/listen.ts";
import { Api } from "../kube/api.ts";
import { connect } from "../kube/connect.ts";
import { checkConnection } from "../kube/explain.ts";
import { MemoryQueue } from "../queue/memory.ts";
import type { PassReport } from "../reconcile/outcome.ts";
import { planOf } from "../watch/plan.ts";
import { startWatcher } from "../watch/watcher.ts";
import { createExecutor } from "./executor.ts";
import type { Host, HostOptions } from "./process.ts";
import { pickControllers } from "./settings.ts";

export interface RunOptions extends HostOptions {
  app: App;
  build: string;
  onPass?: (report: PassReport) => void;
}

/** The watcher and the worker in one process. */
export async function startRun({ build, settings, log, onPass, ...options }: RunOptions): Promise<Host> {
  const app = { ...options.app, controllers: pickControllers(options.app.controllers, settings) };
  const transport = await connect({ kubeconfig: settings.KUBECONFIG });
  await checkConnection(transport);
  let problems = (): string[] => ["starting"];
  const server = await listen(
    healthRoutes(() => problems()),
    settings.LATCH_HOST,
    settings.PORT,
  );
  log.info({ port: server.port, app: app.name, server: transport.server }, "listening");

  const queue = new MemoryQueue();
  const execute = createExecutor({ app, transport, log, timeout: settings.LATCH_TIMEOUT, onPass });
  const worker = queue.work(execute, settings.LATCH_CONCURRENCY);
  const api = new Api(transport);
  const watcher = startWatcher({ plan: planOf(app, build), api, queue, log, timeout: settings.LATCH_WATCH_TIMEOUT });
  problems = watcher.problems;

  return {
    port: server.port,
    failed: watcher.refused,
    async stop() {
      problems = () => ["stopping"];
      await Promise.all([watcher.stop(), worker.stop()]);
      await server.close();
      transport.close();
    },
  };
}
