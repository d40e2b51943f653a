import { randomUUID } from "node:crypto";
import type { Logger } from "../define/context.ts";
import { groupOf, type Message } from "../queue/message.ts";
import type { Queue } from "../queue/queue.ts";
import { pause, retryDelay } from "../util/alarm.ts";
import { hash } from "../util/hash.ts";
import { messageOf } from "../util/text.ts";

/** The write behind a wake-up. Every watcher that sees it gives it the same id. */
export interface Change {
  /** The stream that it came by. Changes are in order only within one. */
  stream: string;
  id: string;
}

interface Entry {
  message: Message;
  /** The newest change from each stream. */
  changes: Map<string, string>;
  bulk: boolean;
}

/** Wake-ups in one call to the queue. */
const BATCH = 200;

/** Wake-ups between the watcher and the queue: one entry a key, kept until the queue has accepted it. */
export class Outbox {
  readonly #queue: Pick<Queue, "send">;
  readonly #log: Logger;
  readonly #signal: AbortSignal;
  readonly #entries = new Map<string, Entry>();
  /** The keys that can go now. An entry in neither set is held back. */
  readonly #live = new Set<string>();
  readonly #bulk = new Set<string>();
  #sending = false;

  constructor(queue: Pick<Queue, "send">, log: Logger, signal: AbortSignal) {
    this.#queue = queue;
    this.#log = log;
    this.#signal = signal;
  }

  /** Wakes a key for one change, no sooner than `delay` milliseconds from now unless another change comes. */
  add(message: Message, change: Change, delay = 0): void {
    const group = this.#merge({ message, changes: new Map([[change.stream, change.id]]), bulk: false });
    if (delay === 0) this.#release(group);
    else setTimeout(() => this.#release(group), delay).unref();
  }

  /** Wakes a key as one of many. */
  addBulk(message: Message): void {
    this.#release(this.#merge({ message, changes: new Map([["list", randomUUID()]]), bulk: true }));
  }

  #merge(entry: Entry): string {
    const group = groupOf(entry.message);
    const older = this.#entries.get(group);
    this.#entries.set(group, older ? fold(older, entry) : entry);
    return group;
  }

  #release(group: string): void {
    const entry = this.#entries.get(group);
    if (!entry) return;
    this.#bulk.delete(group);
    (entry.bulk ? this.#bulk : this.#live).add(group);
    if (!this.#sending) void this.#drain();
  }

  async #drain(): Promise<void> {
    this.#sending = true;
    // Lets the rest of a list page or of a burst join the batch.
    await Promise.resolve();
    for (let failures = 0; this.#live.size + this.#bulk.size > 0 && !this.#signal.aborted; ) {
      const batch = this.#take();
      try {
        await this.#queue.send(batch.map(({ message, changes, bulk }) => ({ message, bulk, id: idOf(changes) })));
        failures = 0;
      } catch (error) {
        if (failures === 0) this.#log.warn({ error: messageOf(error) }, "the queue is failing; holding wake-ups");
        for (const entry of batch) this.#restore(entry);
        await pause(retryDelay(failures++), this.#signal);
      }
    }
    this.#sending = false;
  }

  #take(): Entry[] {
    const batch: Entry[] = [];
    for (const lane of [this.#live, this.#bulk]) {
      for (const group of lane) {
        if (batch.length === BATCH) return batch;
        const entry = this.#entries.get(group);
        if (entry) batch.push(entry);
        lane.delete(group);
        this.#entries.delete(group);
      }
    }
    return batch;
  }

  #restore(entry: Entry): void {
    const group = groupOf(entry.message);
    const newer = this.#entries.get(group);
    this.#entries.set(group, newer ? fold(entry, newer) : entry);
    this.#release(group);
  }
}

function fold(older: Entry, newer: Entry): Entry {
  return {
    message: newer.bulk && !older.bulk ? older.message : newer.message,
    changes: new Map([...older.changes, ...newer.changes]),
    bulk: older.bulk && newer.bulk,
  };
}

/** One stream's newest id would not do: another watcher may have sent it before the other streams' changes. */
function idOf(changes: Map<string, string>): string {
  return hash([...changes.values()].sort());
}
