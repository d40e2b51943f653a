import { devNull } from "node:os";
import type { AppOptions } from "../../shared/hosts/assembly.ts";
import type { Host } from "../../shared/hosts/process.ts";
import { startWatch } from "../../shared/hosts/watch.ts";
import { startWork } from "../../shared/hosts/work.ts";
import { planOf } from "../../shared/watch/plan.ts";
import { startLocalSqs } from "../local/sqs.ts";

/** Hides the user's AWS variables and files from every SDK client that this process makes from now on. */
export function forgetAws(): void {
  for (const name of Object.keys(process.env)) if (name.startsWith("AWS_")) delete process.env[name];
  Object.assign(process.env, {
    AWS_CONFIG_FILE: devNull,
    AWS_SHARED_CREDENTIALS_FILE: devNull,
    AWS_EC2_METADATA_DISABLED: "true",
  });
}

/** Starts a worker, which gets `PORT`, and a watcher, joined by emulated queues that last as long as this process. */
export async function startSplit(options: AppOptions): Promise<Host> {
  const { app, build, log } = options;
  const sqs = await startLocalSqs();
  const { LATCH_QUEUE_URL, LATCH_TIMER_QUEUE_URL, ...aws } = await sqs.createQueues("dev");
  // The SDK reads credentials from the process's own environment.
  Object.assign(process.env, aws);
  const settings = { ...options.settings, LATCH_QUEUE_URL, LATCH_TIMER_QUEUE_URL, LATCH_STATE_NAMESPACE: "default" };

  const worker = await startWork({ ...options, settings });
  const watcher = await startWatch({ plan: planOf(app, build), settings: { ...settings, PORT: 0 }, log });
  return {
    port: worker.port,
    failed: Promise.race([watcher.failed, worker.failed]),
    async stop() {
      await Promise.all([watcher.stop(), worker.stop()]);
    },
  };
}
