import type { Logger } from "../../define/context.ts";
import type { Lease } from "../../reconcile/common/outcome.ts";
import { followUp } from "../follow-up.ts";
import { groupOf, type Message } from "../message.ts";
import type { Executor } from "../queue.ts";
import { foldTraces } from "../trace-context.ts";
import { decode } from "../wire.ts";
import type { Received } from "./channel.ts";
import type { Post } from "./post.ts";

/** A call to SQS that must succeed before the messages that led to it are deleted. */
export type Duty = () => Promise<void>;

/** Splits a batch by message group. SQS fills a batch from one group first, so a key can repeat. */
export function byGroup(batch: readonly Received[]): Received[][] {
  const groups = new Map<string, Received[]>();
  for (const received of batch) groups.set(received.group, [...(groups.get(received.group) ?? []), received]);
  return [...groups.values()];
}

/** Acts on messages that have been received, whether by a worker's poll or by Lambda's. */
export class Courier {
  readonly #post: Post;
  readonly #log: Logger;
  readonly #mentioned = new Set<string>();

  constructor(post: Post, log: Logger) {
    this.#post = post;
    this.#log = log;
  }

  /** Runs one pass for a group's wake-ups, however many they are, and gives what is left to send. */
  async deliver(group: readonly Received[], execute: Executor, lease: Lease): Promise<Duty[]> {
    const post = this.#post;
    const duties: Duty[] = [];
    const passes = new Map<string, Message>();
    for (const received of group) {
      const content = decode(post.app, received.body);
      const keep = (due?: number): Duty => post.keep.bind(post, received.body, received.group, due);
      if (content.type === "malformed") this.#discard(received, content.why);
      else if (content.type === "timer") duties.push(() => post.arm(content));
      else if (content.type === "relay") duties.push(() => post.letOut(content));
      else if (content.type === "foreign") duties.push(this.#mention(content.why, keep()));
      // Only its own group locks its key.
      else if (received.group !== post.group(content)) duties.push(() => post.wake(content, received.messageId));
      // The host that forwarded it has a faster clock than this one.
      else if (content.exact && (content.due ?? 0) > Date.now()) duties.push(keep(content.due));
      else {
        const pass = `${groupOf(content)} ${content.build ?? ""}`;
        passes.set(pass, fold(passes.get(pass), content));
      }
    }
    const queuedAt = Math.min(...group.map(({ sentAt }) => sentAt));
    for (const message of passes.values()) {
      const { wake, timer } = followUp(message, await execute(message, lease, queuedAt));
      duties.push(...wake.map((next) => () => post.wake(next)));
      if (timer) duties.push(() => post.later({ ...timer.message, due: message.due }, timer.when));
    }
    return duties;
  }

  /** Acts on one message from the timer queue. It can be deleted once this resolves. */
  async fire(received: Received): Promise<void> {
    const post = this.#post;
    const content = decode(post.app, received.body);
    if (content.type === "timer") await post.fire(content);
    else if (content.type === "relay") await post.letOut(content);
    else if (content.type === "malformed") this.#discard(received, content.why);
    else if (content.type !== "foreign") await post.wake(content);
    else await this.#mention(content.why, () => post.timers.send({ body: received.body, delay: 15 }))();
  }

  /** The body is left out of the log, since a stranger's message may hold anything. */
  #discard({ messageId }: Received, why: string): void {
    this.#log.warn({ messageId, why }, "discarded a malformed message");
  }

  #mention(why: string, duty: Duty): Duty {
    if (this.#mentioned.size < 100 && !this.#mentioned.has(why)) {
      this.#mentioned.add(why);
      this.#log.warn({ why }, "keeping a message for another worker");
    }
    return duty;
  }
}

function fold(earlier: Message | undefined, later: Message): Message {
  if (!earlier) return later;
  const highest = (field: "attempt" | "due"): number | undefined =>
    Math.max(earlier[field] ?? 0, later[field] ?? 0) || undefined;
  return { ...foldTraces(later, earlier), attempt: highest("attempt"), due: highest("due") };
}
