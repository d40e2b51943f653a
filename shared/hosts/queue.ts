import { MemoryQueue } from "../queue/memory/queue.ts";
import type { Queue } from "../queue/queue.ts";
import { openDeadLetters } from "../queue/sqs/dead-letters.ts";
import { openSqsQueue, type QueueUrls } from "../queue/sqs/open.ts";
import { SetupError } from "../util/setup-error.ts";
import type { Shared } from "./assembly.ts";
import type { Settings } from "./settings.ts";

export interface QueueNeeds {
  /** Whether this host takes messages, and so sets timers. */
  works: boolean;
  /** Why the in-memory queue will not do, if it will not. */
  needsSqs?: string | undefined;
}

/** The SQS queues that the settings name, or `undefined` for the in-memory queue. */
export function queueUrls(settings: Settings, { works, needsSqs }: QueueNeeds): QueueUrls | undefined {
  const { LATCH_QUEUE_URL: wakeups, LATCH_TIMER_QUEUE_URL: timers } = settings;
  if (!wakeups) {
    const why = needsSqs ?? (timers && "LATCH_TIMER_QUEUE_URL is set");
    if (why) throw new SetupError(`${why}, but LATCH_QUEUE_URL is not set. Set it to the URL of an SQS FIFO queue`);
    return undefined;
  }
  if (works && !timers) {
    throw new SetupError("LATCH_TIMER_QUEUE_URL is not set. Retries wait on a standard SQS queue: set it to one's URL");
  }
  return { wakeups, timers: works ? timers : undefined };
}

export async function openQueue(
  app: string,
  needs: QueueNeeds,
  { settings, log, env, metrics }: Shared,
): Promise<Queue> {
  const urls = queueUrls(settings, needs);
  const queue = urls ? await openSqsQueue(app, urls, log, env) : new MemoryQueue();
  metrics.trackQueue(queue, urls && (await openDeadLetters(urls, env)));
  return queue;
}
