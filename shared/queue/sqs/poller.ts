import type { Logger } from "../../define/context.ts";
import { pause } from "../../util/alarm.ts";
import { retryDelay } from "../../util/retry.ts";
import { messageOf } from "../../util/text.ts";
import type { Worker } from "../queue.ts";
import type { Channel, Received } from "./channel.ts";

export interface PollerOptions {
  /** For messages. */
  name: string;
  channel: Channel;
  /** The queue's visibility timeout, in seconds. */
  visibility: number;
  /** How many jobs may run at once. */
  concurrency: number;
  log: Logger;
  /** Turns a batch into jobs. A job never rejects, and may call `free` to let another start before it has ended. */
  jobs(batch: Received[], askedAt: number): ((free: () => void) => Promise<void>)[];
}

/** Stopping waits a poll out, since a message that goes to an abandoned one stays hidden for a whole timeout. */
const LONGEST_POLL = 5;
/** How long a busy poller waits for more room, to fill a request better. */
const GATHER = 15;

/** Long-polls one queue, and never takes more messages than it can start on. */
export function startPoller(options: PollerOptions): Worker {
  const { name, channel, visibility, concurrency, log } = options;
  // A lease is counted from the start of the poll that won it, so a poll must be well inside the timeout.
  const seconds = Math.max(1, Math.min(LONGEST_POLL, Math.floor(visibility / 4)));
  const [stopping, abandoning] = [new AbortController(), new AbortController()];
  const running = new Set<Promise<void>>();
  let busy = 0;
  let onFree = (): void => {};
  let problem: string | undefined;

  function start(job: (free: () => void) => Promise<void>): void {
    let counted = true;
    const free = (): void => {
      if (counted) busy--;
      counted = false;
      onFree();
    };
    busy++;
    const run = job(free).finally(() => {
      free();
      running.delete(run);
    });
    running.add(run);
  }

  function room(wanted: number, patience?: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = patience === undefined ? undefined : setTimeout(resolve, patience);
      onFree = () => {
        if (concurrency - busy < wanted && !stopping.signal.aborted) return;
        clearTimeout(timer);
        resolve();
      };
      onFree();
    });
  }

  async function poll(): Promise<void> {
    for (let failures = 0; ; ) {
      await room(1);
      await room(Math.min(10, concurrency), GATHER);
      if (stopping.signal.aborted) return;
      try {
        const askedAt = Date.now();
        const batch = await channel.receive(Math.min(10, concurrency - busy), seconds, abandoning.signal);
        if (stopping.signal.aborted) await Promise.all(batch.map(({ receipt }) => channel.hide(receipt, 0)));
        else for (const job of options.jobs(batch, askedAt)) start(job);
        [failures, problem] = [0, undefined];
      } catch (error) {
        if (failures === 0) log.warn({ error: messageOf(error) }, `cannot receive from ${name}; trying again`);
        problem = `cannot receive from ${name}: ${messageOf(error)}`;
        await pause(retryDelay(failures++), stopping.signal);
      }
    }
  }

  const polling = poll();
  return {
    problems: () => (problem ? [problem] : []),
    async stop() {
      stopping.abort();
      onFree();
      const timer = setTimeout(() => abandoning.abort(), (seconds + 2) * 1000);
      await polling;
      clearTimeout(timer);
      await Promise.all(running);
    },
  };
}
