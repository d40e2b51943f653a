import type { Logger } from "../../define/context.ts";
import type { Clock } from "../../util/alarm.ts";
import { retry } from "../../util/retry.ts";
import { SetupError } from "../../util/setup-error.ts";
import { messageOf } from "../../util/text.ts";
import type { Attributes, Channel } from "./channel.ts";
import { SqsQueue, visibilityOf } from "./queue.ts";
import { SqsSender } from "./sender.ts";

export interface SqsOptions {
  app: string;
  wakeups: string;
  /** A host that runs no passes needs none. */
  timers?: string | undefined;
  /** Where the AWS SDK's endpoint and region are read from. `process.env` unless given. */
  env?: NodeJS.ProcessEnv | undefined;
  clock?: Clock | undefined;
}

/**
 * Loads the AWS SDK, and makes no request. The senders that it gives share their connections, and each stops sending
 * when its own signal aborts.
 */
export async function connectSqs(options: SqsOptions): Promise<(until?: AbortSignal) => SqsSender> {
  // The SDK is pinned to releases that run on Node 20, and its notice about later ones would break a stream of JSON logs.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
  const { channelsTo } = await import("./sdk.ts");
  const { app, env = process.env, clock } = options;
  const wakeups = channelsTo(options.wakeups, env);
  const timers = options.timers ? channelsTo(options.timers, env) : undefined;
  return (until) => new SqsSender(app, wakeups(until), timers?.(until), clock);
}

/** Opens the queues, having checked that each exists and is of the right type. */
export async function openSqsQueue(options: SqsOptions, log: Logger): Promise<SqsQueue> {
  const sender = (await connectSqs(options))();
  const [wakeups, timers] = await Promise.all([
    check(sender.wakeups, "LATCH_QUEUE_URL", true),
    options.timers ? check(sender.timers, "LATCH_TIMER_QUEUE_URL", false) : undefined,
  ]);
  return new SqsQueue(sender, { wakeups, timers }, log);
}

const SHORTEST_VISIBILITY = 2;
/** Twice the longest delay, since retention counts from when a message was sent. */
const SHORTEST_RETENTION = 1800;

async function check(channel: Channel, setting: string, fifo: boolean): Promise<Attributes> {
  const attributes = await readAttributes(channel, setting);
  const { FifoQueue, DelaySeconds, MessageRetentionPeriod: retention } = attributes;
  const visibility = visibilityOf(attributes);
  const wrong = (fault: string): SetupError => new SetupError(`${setting} names ${fault}`);
  if (fifo && FifoQueue !== "true") {
    throw wrong("a standard queue, which cannot lock a key. Wake-ups need a FIFO queue, whose name ends in .fifo");
  }
  if (!fifo && FifoQueue === "true") {
    throw wrong("a FIFO queue, which cannot delay a single message. Timers need a standard queue");
  }
  if (fifo && Number(DelaySeconds) > 0) {
    throw wrong(`a queue that delays every message by ${DelaySeconds} s. Set its DelaySeconds to 0`);
  }
  if (visibility < SHORTEST_VISIBILITY) {
    throw wrong(`a queue whose VisibilityTimeout of ${visibility} s is too short to hold a message. Set it to 30`);
  }
  if (!fifo && Number(retention) < SHORTEST_RETENTION) {
    throw wrong(`a queue whose MessageRetentionPeriod of ${retention} s would lose timers. Set it to 345600 (4 days)`);
  }
  return attributes;
}

async function readAttributes(channel: Channel, setting: string): Promise<Attributes> {
  try {
    return await retry(() => channel.attributes(), {
      shouldRetry: (error, failures) => !fixFor(error) && failures < 4,
    });
  } catch (error) {
    const advice = fixFor(error) ?? "Check the URL, and that SQS can be reached from here";
    throw new SetupError(`cannot use the queue in ${setting}: ${messageOf(error).replace(/\.$/, "")}. ${advice}`);
  }
}

/** What to do about a failure that waiting will not mend. */
function fixFor(error: unknown): string | undefined {
  const what = `${error instanceof Error ? error.name : ""} ${messageOf(error)}`;
  if (/QueueDoesNotExist|NonExistentQueue/.test(what)) return "Create it, or correct the URL";
  if (/Region is missing/.test(what)) return "Set AWS_REGION";
  if (/Credential|InvalidClientTokenId|ExpiredToken|Signature/.test(what)) return "Give this process AWS credentials";
  return /AccessDenied/.test(what) ? "Allow sqs:GetQueueAttributes on it" : undefined;
}
