import { setMaxListeners } from "node:events";
import type { Lease, Requeue } from "../../reconcile/common/outcome.ts";
import { setAlarm } from "../../util/alarm.ts";
import { followUp } from "../follow-up.ts";
import { groupOf, type Message } from "../message.ts";
import type { Executor, Queue, Wakeup, Worker } from "../queue.ts";
import { foldTraces } from "../trace-context.ts";

const [CHANGES, TIMERS, BULK] = [0, 1, 2] as const;
type Lane = 0 | 1 | 2;
/** Whose turn it is. Changes go first, but a flood of them starves neither timers nor a resync. */
const TURNS: readonly Lane[] = [CHANGES, CHANGES, CHANGES, TIMERS, CHANGES, CHANGES, CHANGES, BULK];

/** A lock in this process cannot be lost while the process lives. */
const FOR_EVER: Lease = { signal: new AbortController().signal, held: () => true };
setMaxListeners(0, FOR_EVER.signal);

interface Waiting {
  message: Message;
  lane: Lane;
  queuedAt: number;
}

/** A key's wake-ups that name one build, or none. No track's pass stands for another's, and none waits for another. */
interface Track {
  readonly slot: Slot;
  waiting?: Waiting | undefined;
  cancelTimer?: (() => void) | undefined;
}

/** All that is known of one key. It is forgotten when the key has nothing waiting, running or due. */
interface Slot {
  readonly group: string;
  readonly tracks: Map<string | undefined, Track>;
  running: boolean;
  /** Outlasts wake-ups, so that a busy child does not reset its owner's backoff. */
  failures: number;
}

/** The queue of a single process. Its lock and its timers end with that process. */
export class MemoryQueue implements Queue {
  readonly durable = false;
  readonly #slots = new Map<string, Slot>();
  readonly #lanes = [new Set<Track>(), new Set<Track>(), new Set<Track>()] as const;
  readonly #passes = new Set<Promise<void>>();
  #worker: { execute: Executor; concurrency: number } | undefined;
  #turn = 0;

  async send(wakeups: readonly Wakeup[]): Promise<void> {
    for (const { message, bulk } of wakeups) this.#add(message, bulk ? BULK : CHANGES);
    this.#dispatch();
  }

  async depth(): Promise<Map<string, number>> {
    const depths = new Map<string, number>();
    for (const { waiting } of this.#tracks()) {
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
        for (const track of this.#tracks()) cancelTimer(track);
      },
    };
  }

  *#tracks(): Generator<Track> {
    for (const { tracks } of this.#slots.values()) yield* tracks.values();
  }

  #trackOf(message: Message): Track {
    const group = groupOf(message);
    const slot: Slot = this.#slots.get(group) ?? { group, tracks: new Map(), running: false, failures: 0 };
    const track = slot.tracks.get(message.build) ?? { slot };
    this.#slots.set(group, slot);
    slot.tracks.set(message.build, track);
    return track;
  }

  #add(message: Message, lane: Lane): void {
    const track = this.#trackOf(message);
    const { waiting } = track;
    if (waiting && waiting.lane <= lane) {
      waiting.message = foldTraces(waiting.message, message);
      return;
    }
    if (waiting) this.#lanes[waiting.lane].delete(track);
    const folded = waiting ? foldTraces(message, waiting.message) : message;
    track.waiting = { message: folded, lane, queuedAt: waiting?.queuedAt ?? Date.now() };
    if (!track.slot.running) this.#lanes[lane].add(track);
  }

  #dispatch(): void {
    while (this.#worker && this.#passes.size < this.#worker.concurrency) {
      const preferred = this.#lanes[TURNS[this.#turn % TURNS.length] ?? CHANGES];
      const lane = preferred.size > 0 ? preferred : this.#lanes.find(({ size }) => size > 0);
      const [track] = lane ?? [];
      if (!track?.waiting) return;
      this.#turn++;
      const pass = this.#run(track, track.waiting, this.#worker.execute).finally(() => {
        this.#passes.delete(pass);
        this.#dispatch();
      });
      this.#passes.add(pass);
    }
  }

  async #run(track: Track, { message: woken, queuedAt }: Waiting, execute: Executor): Promise<void> {
    const { slot } = track;
    this.#lock(slot);
    track.waiting = undefined;
    // This pass's outcome replaces the timer of the one before.
    cancelTimer(track);
    const message = { ...woken, attempt: Math.max(slot.failures, woken.attempt ?? 0) };
    const { wake, timer } = followUp(message, await execute(message, FOR_EVER, queuedAt));

    slot.failures = (timer?.message ?? wake[0])?.attempt ?? 0;
    for (const next of wake) this.#add(next, CHANGES);
    if (timer) this.#arm(timer.message, timer.when);
    this.#unlock(slot);
  }

  #arm(message: Message, when: Requeue): void {
    const track = this.#trackOf(message);
    cancelTimer(track);
    track.cancelTimer = setAlarm(dueTime(when), () => {
      track.cancelTimer = undefined;
      this.#add(message, TIMERS);
      this.#dispatch();
    });
  }

  #lock(slot: Slot): void {
    slot.running = true;
    for (const track of slot.tracks.values()) if (track.waiting) this.#lanes[track.waiting.lane].delete(track);
  }

  #unlock(slot: Slot): void {
    slot.running = false;
    for (const [build, track] of slot.tracks) {
      if (track.waiting) this.#lanes[track.waiting.lane].add(track);
      else if (!track.cancelTimer) slot.tracks.delete(build);
    }
    if (slot.tracks.size === 0) this.#slots.delete(slot.group);
  }
}

function cancelTimer(track: Track): void {
  track.cancelTimer?.();
  track.cancelTimer = undefined;
}

/** A controller that keeps asking for no delay, or for a time in the past, is slowed down instead of spinning. */
export function dueTime(when: Requeue, now = Date.now()): number {
  if ("after" in when) return now + Math.max(when.after, 50);
  return when.at > now ? when.at : now + 1000;
}
