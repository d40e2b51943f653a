import type { Logger } from "../../define/context.ts";
import { pause } from "../../util/alarm.ts";
import { retryDelay } from "../../util/retry.ts";
import { SetupError } from "../../util/setup-error.ts";
import { messageOf } from "../../util/text.ts";
import type { Channel } from "./channel.ts";
import { Post } from "./post.ts";
import { SqsQueue } from "./queue.ts";

export interface QueueUrls {
  wakeups: string;
  /** A host that runs no passes needs none. */
  timers?: string | undefined;
}

/** Loads the AWS SDK, which a host with no queue URL never pays for. It makes no request. */
export async function openPost(app: string, urls: QueueUrls, env: NodeJS.ProcessEnv = process.env): Promise<Post> {
  return (await openPosts(app, urls, env))();
}

/** Gives posts that share their connections. Each stops sending when its own signal aborts. */
export async function openPosts(
  app: string,
  urls: QueueUrls,
  env: NodeJS.ProcessEnv,
): Promise<(until?: AbortSignal) => Post> {
  // The SDK's notice about Node 20 is nothing that a user can act on here, and would break a stream of JSON logs.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
  const { createClient, openChannel } = await import("./sdk.ts");
  const open = (url: string): ((until?: AbortSignal) => Channel) => openChannel.bind(null, createClient(url, env), url);
  const [wakeups, timers] = [open(urls.wakeups), urls.timers ? open(urls.timers) : undefined];
  return (until) => new Post(app, wakeups(until), timers?.(until));
}

/** Opens the queues, having checked that each exists and is of the right type. */
export async function openSqsQueue(
  app: string,
  urls: QueueUrls,
  log: Logger,
  env?: NodeJS.ProcessEnv,
): Promise<SqsQueue> {
  const post = await openPost(app, urls, env);
  const [wakeups, timers] = await Promise.all([
    check(post.wakeups, "LATCH_QUEUE_URL", true),
    urls.timers ? check(post.timers, "LATCH_TIMER_QUEUE_URL", false) : 0,
  ]);
  return new SqsQueue(post, { wakeups, timers }, log);
}

const SHORTEST_VISIBILITY = 2;
/** Twice the longest delay, since retention counts from when a message was sent. */
const SHORTEST_RETENTION = 1800;

/** Resolves to the queue's visibility timeout. */
async function check(channel: Channel, setting: string, fifo: boolean): Promise<number> {
  const {
    FifoQueue,
    VisibilityTimeout,
    DelaySeconds,
    MessageRetentionPeriod: retention,
  } = await attributesOf(channel, setting);
  const visibility = Number(VisibilityTimeout ?? 30);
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
  return visibility;
}

async function attributesOf(channel: Channel, setting: string): ReturnType<Channel["attributes"]> {
  for (let failures = 0; ; failures++) {
    try {
      return await channel.attributes();
    } catch (error) {
      const fix = fixFor(error);
      if (fix || failures === 3) {
        const advice = fix ?? "Check the URL, and that SQS can be reached from here";
        throw new SetupError(`cannot use the queue in ${setting}: ${messageOf(error).replace(/\.$/, "")}. ${advice}`);
      }
      await pause(retryDelay(failures));
    }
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
