import { Hono } from "hono";
import type { App } from "../define/app.ts";
import { healthRoutes } from "../http/health.ts";
import { listen } from "../http/listen.ts";
import { Api } from "../kube/api.ts";
import { connect } from "../kube/connect.ts";
import { podNamespace } from "../kube/credentials/in-cluster.ts";
import { checkConnection } from "../kube/explain.ts";
import type { Transport } from "../kube/transport.ts";
import { Metrics } from "../observe/metrics.ts";
import type { FinishedPass } from "../observe/series.ts";
import type { Queue } from "../queue/queue.ts";
import { resyncRoutes } from "../sources/resync.ts";
import type { Plan } from "../sources/watch/plan.ts";
import { startWatcher } from "../sources/watch/watcher.ts";
import type { Host, HostOptions } from "./process.ts";

/** The options of a host that runs controllers. */
export interface AppOptions extends HostOptions {
  app: App;
  build: string;
  onPass?: (report: FinishedPass) => void;
}

/** What the parts of one host share. */
export interface Shared extends HostOptions {
  transport: Transport;
  metrics: Metrics;
}

/** A watcher or a worker. */
export interface Part {
  problems(): string[];
  failed?: Promise<Error>;
  stop(): Promise<void>;
}

export interface Blueprint {
  /** Said in the first log line. */
  app: string;
  build: string;
  routes?: Hono;
  /** Called only once the port is ours, so that a host that cannot start has run nothing. */
  start(): Part[];
}

/** All that long-running hosts have in common: the connection, the HTTP server, readiness and stopping in order. */
export async function assemble(options: HostOptions, design: (shared: Shared) => Promise<Blueprint>): Promise<Host> {
  const { settings, log, env } = options;
  const metrics = new Metrics();
  const transport = await connect({
    kubeconfig: settings.KUBECONFIG,
    context: options.context,
    onRequest: (info) => metrics.request(info),
  });
  const { app, build, routes = new Hono(), start } = await design({ settings, log, env, transport, metrics });
  await checkConnection(transport);

  let problems = (): string[] => ["starting"];
  const health = healthRoutes(
    () => problems(),
    () => metrics.render(),
  );
  let stopping = false;
  health.post("*", async (c, next) => (stopping ? c.json({ error: "this host is stopping" }, 503) : next()));
  const server = await listen(health.route("/", routes), settings.LATCH_HOST, settings.PORT);
  log.info({ port: server.port, app, build, server: transport.server }, "listening");
  const parts = start();
  problems = () => parts.flatMap((part) => part.problems());

  return {
    port: server.port,
    failed: Promise.race(parts.flatMap(({ failed }) => failed ?? [])),
    async stop() {
      stopping = true;
      problems = () => ["stopping"];
      await Promise.all(parts.map((part) => part.stop()));
      await server.close();
      transport.close();
    },
  };
}

/** The HTTP trigger, as the settings describe it. */
export function triggerRoutes(plan: Plan, queue: Omit<Queue, "work">, { settings, log, transport }: Shared): Hono {
  const { LATCH_NAMESPACES: namespaces, LATCH_TOKEN: token } = settings;
  return resyncRoutes({ plan, queue, log, namespaces, api: new Api(transport), auth: { token } });
}

/** Gives a way to start the watcher as the settings describe it. */
export async function prepareWatcher(
  plan: Plan,
  queue: Omit<Queue, "work">,
  shared: Shared,
  dispatches = false,
): Promise<() => Part> {
  const { settings, log, transport, metrics } = shared;
  const stateNamespace = settings.LATCH_STATE_NAMESPACE ?? (await podNamespace());
  return () => {
    const watcher = startWatcher({
      plan,
      queue,
      log,
      stateNamespace,
      dispatches,
      api: new Api(transport),
      timeout: settings.LATCH_WATCH_TIMEOUT,
      resync: settings.LATCH_RESYNC,
      namespaces: settings.LATCH_NAMESPACES,
    });
    metrics.trackStreams(watcher.streams);
    return watcher;
  };
}
