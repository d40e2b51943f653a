import type { App } from "../../shared/define/app.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { type ManifestFlags, targetOf } from "./target.ts";
import { deploymentOf, imageOf, requireQueuePair, resyncServiceOf, type Workload } from "./workload.ts";

/** One `run` pod; or with SQS, watchers and workers; or with `lambda`, the watchers alone. */
export function kubernetesOf(app: App, flags: ManifestFlags): object[] {
  const target = targetOf(app, flags);
  const common = { image: imageOf(flags), queue: true };
  const run: Workload = { ...common, component: "run", bundle: "run", account: "run", passes: true };
  const watcher: Workload = { ...common, component: "watcher", bundle: "watch", account: "watcher", passes: false };
  const worker: Workload = { ...common, component: "worker", bundle: "work", account: "function", passes: true };

  if (!flags.lambda) requireQueuePair(target);
  if (target.settings.LATCH_QUEUE_URL) {
    const workers = flags.lambda ? [] : deploymentOf(target, worker);
    return [...deploymentOf(target, watcher), ...workers, resyncServiceOf(target, watcher)];
  }
  if (flags.lambda) throw new SetupError("--lambda needs --queue-url: give the URL of the stack's FIFO queue");
  return [...deploymentOf(target, run), resyncServiceOf(target, run)];
}
