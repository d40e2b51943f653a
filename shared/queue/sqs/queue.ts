import type { Logger } from "../../define/context.ts";
import { pause } from "../../util/alarm.ts";
import { retryDelay } from "../../util/retry.ts";
import { messageOf } from "../../util/text.ts";
import type { Executor, Queue, Wakeup, Worker } from "../queue.ts";
import { EntryRefused, type Received } from "./channel.ts";
import { byGroup, Courier, type Duty } from "./courier.ts";
import { VisibilityLease } from "./lease.ts";
import { startPoller } from "./poller.ts";
import type { Post } from "./post.ts";

/** Each queue's own visibility timeout, in seconds. */
export interface Visibility {
  wakeups: number;
  timers: number;
}

/** Firing a timer is at most a second's wait and one call, so many can be in hand. */
const TIMERS_AT_ONCE = 500;

/** The queue that outlives every process. A FIFO message group is the lock on a key. */
export class SqsQueue implements Queue {
  readonly durable = true;
  readonly #post: Post;
  readonly #courier: Courier;
  readonly #visibility: Visibility;
  readonly #log: Logger;

  constructor(post: Post, visibility: Visibility, log: Logger) {
    this.#post = post;
    this.#courier = new Courier(post, log);
    this.#visibility = visibility;
    this.#log = log;
  }

  send(wakeups: readonly Wakeup[]): Promise<void> {
    return this.#post.send(wakeups);
  }

  async depth(): Promise<Map<string, number>> {
    const { ApproximateNumberOfMessages } = await this.#post.wakeups.attributes();
    return new Map([["", Number(ApproximateNumberOfMessages)]]);
  }

  work(execute: Executor, concurrency: number): Worker {
    const stopping = new AbortController();
    const pollers = [
      startPoller({
        name: "the wake-up queue",
        channel: this.#post.wakeups,
        visibility: this.#visibility.wakeups,
        concurrency,
        log: this.#log,
        jobs: (batch, askedAt) =>
          byGroup(batch).map((group) => (free) => this.#deliver(group, askedAt, execute, free, stopping.signal)),
      }),
      startPoller({
        name: "the timer queue",
        channel: this.#post.timers,
        visibility: this.#visibility.timers,
        concurrency: TIMERS_AT_ONCE,
        log: this.#log,
        jobs: (batch) => batch.map((received) => () => this.#fire(received)),
      }),
    ];
    return {
      problems: () => pollers.flatMap((poller) => poller.problems()),
      async stop() {
        stopping.abort();
        await Promise.all(pollers.map((poller) => poller.stop()));
      },
    };
  }

  async #deliver(
    group: Received[],
    askedAt: number,
    execute: Executor,
    free: () => void,
    stopping: AbortSignal,
  ): Promise<void> {
    const { wakeups } = this.#post;
    const receipts = group.map(({ receipt }) => receipt);
    const lease = new VisibilityLease(wakeups, receipts, this.#visibility.wakeups, askedAt);
    try {
      const duties = await this.#courier.deliver(group, execute, lease);
      await Promise.all(duties.map((duty) => this.#insist(duty, lease, stopping)));
      free();
      lease.end();
      // Once the lease has lapsed the messages may be a successor's, and deleting them would free its key.
      if (lease.held()) await Promise.all(receipts.map((receipt) => wakeups.delete(receipt)));
    } catch (error) {
      this.#log.warn({ error: messageOf(error) }, "a wake-up is left on the queue, and will be delivered again");
    } finally {
      lease.end();
    }
  }

  /** A successor may have deleted the message, and then this duty is all that remains of it. */
  async #insist(duty: Duty, lease: VisibilityLease, stopping: AbortSignal): Promise<void> {
    for (let failures = 0; ; failures++) {
      try {
        return await duty();
      } catch (error) {
        if (stopping.aborted && failures >= 2) throw error;
        // Asking again would hold this worker for ever. The message is still there, for a dead-letter queue to catch.
        if (error instanceof EntryRefused && lease.held()) throw error;
        if (failures === 0) this.#log.warn({ error: messageOf(error) }, "cannot send a pass's follow-up; trying again");
        await pause(retryDelay(failures), stopping);
      }
    }
  }

  async #fire(received: Received): Promise<void> {
    try {
      await this.#courier.fire(received);
      await this.#post.timers.delete(received.receipt);
    } catch (error) {
      this.#log.warn({ error: messageOf(error) }, "a timer is left on the queue, and will be delivered again");
    }
  }
}
