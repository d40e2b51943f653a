import { randomUUID } from "node:crypto";
import { type Clock, pause, REAL_CLOCK } from "../../util/alarm.ts";
import { hash } from "../../util/hash.ts";
import type { Message } from "../message.ts";
import type { Timer } from "../queue.ts";
import { encode, type Relay, type StoredTimer } from "../wire.ts";
import type { Channel } from "./channel.ts";
import { CLOCK_SKEW, dueOnGrid, groupId, nextOnGrid } from "./grid.ts";

/** The longest delay that SQS gives a message. */
const LONGEST_DELAY = 900_000;

/** Sends to the two SQS queues: wake-ups to the FIFO one, and timers to the standard one. */
export class SqsSender {
  readonly app: string;
  readonly wakeups: Channel;
  readonly #timers: Channel | undefined;
  readonly #clock: Clock;

  /** A watcher sets no timers, and so has no timer queue. */
  constructor(app: string, wakeups: Channel, timers?: Channel, clock: Clock = REAL_CLOCK) {
    this.app = app;
    this.wakeups = wakeups;
    this.#timers = timers;
    this.#clock = clock;
  }

  get timers(): Channel {
    if (!this.#timers) throw new Error("there is no timer queue: set LATCH_TIMER_QUEUE_URL");
    return this.#timers;
  }

  now(): number {
    return this.#clock.now().getTime();
  }

  /** With no `id`, the wake-up is never taken for a repeat. */
  sendWakeup(message: Message, id: string = randomUUID()): Promise<void> {
    const group = groupId(this.app, message);
    return this.wakeups.send({ body: encode(this.app, message), group, id: hash(group, id) });
  }

  /** Its id follows from its content, so a relay that is delivered twice does not become two. */
  sendRelay(relay: Relay): Promise<void> {
    const id = hash(relay.id, relay.keys.length);
    return this.wakeups.send({ body: encode(this.app, relay), group: id, id });
  }

  /** `lastDue` is the due time of the timer that caused the pass, if one did. */
  setTimer(timer: Timer, lastDue?: number): Promise<void> {
    const { message, when } = timer;
    const group = groupId(this.app, message);
    const due = dueOnGrid(group, timer, this.now(), lastDue);
    const body = encode(this.app, { ...message, due, exact: "at" in when || undefined });
    return this.storeTimer({ type: "timer", due, group, id: hash(group, due, message.build), body });
  }

  /** A distant timer passes through the FIFO queue every 15 minutes, since only that queue merges repeats. */
  storeTimer(timer: StoredTimer): Promise<void> {
    const now = this.now();
    const hop = nextOnGrid(timer.group, LONGEST_DELAY, Math.max(now + CLOCK_SKEW, timer.hop ?? 0));
    if (timer.due - now <= LONGEST_DELAY || timer.due <= hop) return this.#sendDelayed(timer);
    const body = encode(this.app, { ...timer, hop });
    return this.#sendDelayed({ ...timer, due: hop, id: hash(timer.id, hop), body });
  }

  /** Moves a timer from the timer queue to the wake-up queue, and never before it is due. */
  async forwardTimer(timer: StoredTimer): Promise<void> {
    const early = timer.due - this.now();
    if (early > CLOCK_SKEW) return this.#sendDelayed(timer);
    if (early > 0) await pause(early);
    await this.wakeups.send({ body: timer.body, group: timer.group, id: timer.id });
  }

  /** SQS delays by whole seconds. `forwardTimer` waits out the rest. */
  #sendDelayed(timer: StoredTimer): Promise<void> {
    const wait = Math.min(Math.max(timer.due - this.now(), 0), LONGEST_DELAY);
    return this.timers.send({ body: encode(this.app, timer), delay: Math.floor(wait / 1000) });
  }
}
