import { MemoryQueue } from "../queue/memory/queue.ts";
import type { Queue } from "../queue/queue.ts";
import type { HostContext } from "./host.ts";
import { type QueueNeeds, queueUrls } from "./settings.ts";

/** The queue that the settings name. SQS's code is loaded only if they name it. */
export async function openQueue(app: string, needs: QueueNeeds, context: HostContext): Promise<Queue> {
  const { settings, log, env, clock, metrics } = context;
  const urls = queueUrls(settings, needs);
  let queue: Queue = new MemoryQueue(clock);
  if (urls) {
    const { openSqsQueue } = await import("../queue/sqs/open.ts");
    queue = await openSqsQueue({ app, ...urls, env, clock }, log);
  }
  metrics.trackQueue(queue);
  return queue;
}
