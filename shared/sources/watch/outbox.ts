import type { Logger } from "../../define/context.ts";
import type { Message } from "../../queue/message.ts";
import type { Queue } from "../../queue/queue.ts";
import { pause } from "../../util/alarm.ts";
import { retryDelay } from "../../util/retry.ts";
import { messageOf } from "../../util/text.ts";
import { type Change, type Entry, fold, idOf, slotOf } from "./entry.ts";
import type { Pacer } from "./pacer.ts";

export interface OutboxOptions {
  queue: Pick<Queue, "send">;
  log: Logger;
  /** Milliseconds after a key's wake-up during which its further changes are folded into one. */
  window: number;
  /** How many changed keys it holds before the watches are no longer read. */
  limit?: number;
  /** Holds bulk back, for a queue that has no lower lane of its own. */
  pacer?: Pacer | undefined;
}

/** Wake-ups in one call to the queue. */
const BATCH = 200;

/** Wake-ups between the watcher and the queue: one entry a key, kept until the queue has accepted it. */
export class Outbox {
  /** Why the queue is not taking wake-ups, if it is not. */
  problem: string | undefined;
  readonly #options: OutboxOptions;
  readonly #closing = new AbortController();
  readonly #entries = new Map<string, Entry>();
  /** The keys that can go now. An entry in neither set is held back. */
  readonly #live = new Set<string>();
  readonly #bulk = new Set<string>();
  /** Keys whose window is open. */
  readonly #recent = new Set<string>();
  readonly #waiters = new Set<() => void>();
  #sending: Entry[] | undefined;
  #serial = 0;

  constructor(options: OutboxOptions) {
    this.#options = options;
  }

  /** Wakes a key for one change, no sooner than `delay` milliseconds from now unless another change comes. */
  add(message: Message, change: Change, delay = 0): void {
    const slot = this.#merge(message, new Map([[change.stream, change.id]]));
    const serial = this.#serial;
    const release = (): void => {
      // If it has already gone out with another change, the entry now here is a later one, with a delay of its own.
      if ((this.#entries.get(slot)?.oldest ?? serial) <= serial) this.#release(slot);
    };
    if (delay === 0) this.#release(slot);
    else setTimeout(release, delay).unref();
  }

  /** Wakes a key as one of many. */
  addBulk(message: Message): void {
    this.#release(this.#merge(message));
  }

  /** Resolves when it can take more changes. Bulk entries do not count, as there is at most one for each object. */
  room(): Promise<unknown> | undefined {
    const hasRoom = (): boolean => this.#entries.size - this.#bulk.size < (this.#options.limit ?? 10_000);
    return hasRoom() ? undefined : this.#until(hasRoom);
  }

  /** Resolves to true once the queue has accepted all that was added before this call, or to false on closing. */
  sent(): Promise<boolean> {
    const mark = this.#serial;
    const anyOld = (entries: Iterable<Entry>): boolean => {
      for (const { oldest } of entries) if (oldest <= mark) return true;
      return false;
    };
    return this.#until(() => !anyOld(this.#sending ?? []) && !anyOld(this.#entries.values()));
  }

  /** Gives up on whatever is unsent. A checkpoint never passes it, so a restart sends it. */
  close(): void {
    this.#closing.abort();
    this.#notify();
  }

  #until(done: () => boolean): Promise<boolean> {
    return new Promise((resolve) => {
      const check = (): void => {
        const reached = done();
        if (!reached && !this.#closing.signal.aborted) return;
        this.#waiters.delete(check);
        resolve(reached);
      };
      this.#waiters.add(check);
      check();
    });
  }

  #notify(): void {
    for (const check of this.#waiters) check();
  }

  #merge(message: Message, changes?: Entry["changes"]): string {
    const slot = slotOf(message);
    const entry = { message, changes, listed: !changes, oldest: ++this.#serial };
    const older = this.#entries.get(slot);
    this.#entries.set(slot, older ? fold(older, entry) : entry);
    return slot;
  }

  #release(slot: string): void {
    const entry = this.#entries.get(slot);
    if (!entry || this.#recent.has(slot)) return;
    if (entry.changes) this.#bulk.delete(slot);
    (entry.changes ? this.#live : this.#bulk).add(slot);
    if (!this.#sending) void this.#drain();
  }

  async #drain(): Promise<void> {
    const { queue, log, pacer } = this.#options;
    const { signal } = this.#closing;
    this.#sending = [];
    // Lets the rest of a list page or of a burst join the batch.
    await Promise.resolve();
    for (let failures = 0; this.#live.size + this.#bulkAllowed() > 0 && !signal.aborted; ) {
      const batch = this.#take();
      this.#sending = batch;
      try {
        // What has been paced has given way already.
        await queue.send(
          batch.map((each) => ({ message: each.message, bulk: !each.changes && !pacer, id: idOf(each) })),
        );
        [failures, this.problem, this.#sending] = [0, undefined, []];
        this.#openWindow(batch);
        this.#notify();
      } catch (error) {
        if (failures === 0) log.warn({ error: messageOf(error) }, "the queue is failing; holding wake-ups");
        this.problem = `cannot send to the queue: ${messageOf(error)}`;
        for (const entry of batch) this.#restore(entry);
        await pause(retryDelay(failures++), signal);
      }
    }
    this.#sending = undefined;
    if (this.#bulk.size > 0) pacer?.whenRoom(signal, () => this.#sending || this.#drain());
  }

  #bulkAllowed(): number {
    return Math.min(this.#bulk.size, this.#options.pacer?.allowance ?? BATCH);
  }

  /** Changes go first, but a flood of them leaves bulk a share. */
  #take(): Entry[] {
    const live = this.#takeFrom(this.#live, BATCH - Math.min(this.#bulkAllowed(), BATCH / 10));
    const bulk = this.#takeFrom(this.#bulk, Math.min(this.#bulkAllowed(), BATCH - live.length));
    this.#options.pacer?.spend(bulk.length);
    return [...live, ...bulk];
  }

  #takeFrom(lane: Set<string>, count: number): Entry[] {
    const taken: Entry[] = [];
    for (const slot of lane) {
      if (taken.length === count) break;
      const entry = this.#entries.get(slot);
      if (entry) taken.push(entry);
      lane.delete(slot);
      this.#entries.delete(slot);
    }
    return taken;
  }

  #openWindow(batch: Entry[]): void {
    const { window } = this.#options;
    const slots = window > 0 ? batch.filter(({ changes }) => changes).map(({ message }) => slotOf(message)) : [];
    if (slots.length === 0) return;
    for (const slot of slots) {
      this.#recent.add(slot);
      this.#live.delete(slot);
      this.#bulk.delete(slot);
    }
    setTimeout(() => {
      for (const slot of slots) if (this.#recent.delete(slot)) this.#release(slot);
    }, window).unref();
  }

  #restore(entry: Entry): void {
    const slot = slotOf(entry.message);
    const newer = this.#entries.get(slot);
    this.#entries.set(slot, newer ? fold(entry, newer) : entry);
    this.#release(slot);
  }
}
