import type { Lease, Requeue } from "../reconcile/outcome.ts";
import { setAlarm } from "../util/alarm.ts";
import { followUp } from "./follow-up.ts";
import { groupOf, type Message } from "./message.ts";
import type { Executor, Queue, Wakeup, Worker } from "./queue.ts";

const [CHANGES, TIMERS, BULK] = [0, 1, 2] as const;
type Lane = 0 | 1 | 2;
/** Whose turn it is. Changes go first, but a flood of them starves neither timers nor a resync. */
const TURNS: readonly Lane[] = [CHANGES, CHANGES, CHANGES, TIMERS, CHANGES, CHANGES, CHANGES, BULK];

interface Waiting {
  message: Message;
  lane: Lane;
  queuedAt: number;
}

/** All that is known of one key. It is forgotten when the key has nothing waiting, running or due. */
interface Slot {
  readonly group: string;
  waiting?: Waiting | undefined;
  running: boolean;
  /** Outlasts wake-ups, so that a busy child does not reset its owner's backoff. */
  failures: number;
  cancelTimer?: (() => void) | undefined;
}

/** The queue of a single process. Its lock and its timers end with that process. */
export class MemoryQueue implements Queue {
  readonly durable = false;
  readonly #slots = new Map<string, Slot>();
  readonly #lanes = [new Set<Slot>(), new Set<Slot>(), new Set<Slot>()] as const;
  readonly #passes = new Set<Promise<void>>();
  #worker: { execute: Executor; concurrency: number } | undefined;
  #turn = 0;

  async send(wakeups: readonly Wakeup[]): Promise<void> {
    for (const { message, bulk } of wakeups) this.#add(message, bulk ? BULK : CHANGES);
    this.#dispatch();
  }

  async depth(): Promise<Map<string, number>> {
    const depths = new Map<string, number>();
    for (const { waiting } of this.#slots.values()) {
      if (waiting) depths.set(waiting.message.controller, (depths.get(waiting.message.controller) ?? 0) + 1);
    }
    return depths;
  }

  work(execute: Executor, concurrency: number): Worker {
    this.#worker = { execute, concurrency };
    this.#dispatch();
    return {
      problems: () => [],
      stop: async () => {
        this.#worker = undefined;
        await Promise.all(this.#passes);
        for (const slot of this.#slots.values()) slot.cancelTimer?.();
      },
    };
  }

  #add(message: Message, lane: Lane): void {
    const group = groupOf(message);
    const slot = this.#slots.get(group) ?? { group, running: false, failures: 0 };
    this.#slots.set(group, slot);
    if (slot.waiting && slot.waiting.lane <= lane) return;
    if (slot.waiting) this.#lanes[slot.waiting.lane].delete(slot);
    slot.waiting = { message, lane, queuedAt: slot.waiting?.queuedAt ?? Date.now() };
    if (!slot.running) this.#lanes[lane].add(slot);
  }

  #dispatch(): void {
    while (this.#worker && this.#passes.size < this.#worker.concurrency) {
      const preferred = this.#lanes[TURNS[this.#turn % TURNS.length] ?? CHANGES];
      const lane = preferred.size > 0 ? preferred : this.#lanes.find(({ size }) => size > 0);
      const [slot] = lane ?? [];
      if (!slot?.waiting) return;
      this.#turn++;
      lane?.delete(slot);
      const pass = this.#run(slot, slot.waiting, this.#worker.execute).finally(() => {
        this.#passes.delete(pass);
        this.#dispatch();
      });
      this.#passes.add(pass);
    }
  }

  async #run(slot: Slot, { message: woken, queuedAt }: Waiting, execute: Executor): Promise<void> {
    // This pass's outcome replaces the timer of the one before.
    slot.cancelTimer?.();
    Object.assign(slot, { waiting: undefined, cancelTimer: undefined, running: true });
    const message = { ...woken, attempt: Math.max(slot.failures, woken.attempt ?? 0) };
    const lease: Lease = { signal: new AbortController().signal, held: () => true };
    const { wake, timer } = followUp(message, await execute(message, lease, queuedAt));

    slot.failures = timer?.message.attempt ?? 0;
    for (const next of wake) this.#add(next, CHANGES);
    if (timer) {
      slot.cancelTimer = setAlarm(dueTime(timer.when), () => {
        this.#add(timer.message, TIMERS);
        this.#dispatch();
      });
    }
    slot.running = false;
    if (slot.waiting) this.#lanes[slot.waiting.lane].add(slot);
    else if (!timer) this.#slots.delete(slot.group);
  }
}

/** A controller that keeps asking for no delay, or for a time in the past, is slowed down instead of spinning. */
function dueTime(when: Requeue): number {
  const now = Date.now();
  if ("after" in when) return now + Math.max(when.after, 50);
  return when.at > now ? when.at : now + 1000;
}
