import type { Hono } from "hono";
import { Api } from "../kube/api.ts";
import { podNamespace } from "../kube/credentials/in-cluster.ts";
import type { QueueWriter } from "../queue/queue.ts";
import { resyncRoutes } from "../sources/resync.ts";
import type { Plan } from "../sources/watch/plan.ts";
import { startWatcher } from "../sources/watch/watcher.ts";
import type { Component, HostContext } from "./host.ts";

// The sources of wake-ups, as the settings describe them.

export function resyncRoutesOf(plan: Plan, queue: QueueWriter, { settings, log, transport }: HostContext): Hono {
  const { LATCH_NAMESPACES: namespaces, LATCH_TOKEN: token } = settings;
  return resyncRoutes({ plan, queue, log, namespaces, api: new Api(transport), auth: { token } });
}

/** Gives a function that starts the watcher. */
export async function prepareWatcher(plan: Plan, queue: QueueWriter, context: HostContext): Promise<() => Component> {
  const { settings, log, transport, metrics } = context;
  const keepsCheckpoint = queue.durable && context.checkpoint !== false;
  const checkpointNamespace = keepsCheckpoint ? (settings.LATCH_STATE_NAMESPACE ?? (await podNamespace())) : undefined;
  return () => {
    const watcher = startWatcher({
      plan,
      queue,
      log,
      checkpointNamespace,
      remoteWorkers: queue.durable || settings.LATCH_FUNCTION_URL !== undefined,
      api: new Api(transport),
      timeout: settings.LATCH_WATCH_TIMEOUT,
      resync: settings.LATCH_RESYNC,
      namespaces: settings.LATCH_NAMESPACES,
    });
    metrics.trackWatches(watcher.streams);
    return watcher;
  };
}
