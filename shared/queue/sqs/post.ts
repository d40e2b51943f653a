import { randomUUID } from "node:crypto";
import type { Requeue } from "../../reconcile/common/outcome.ts";
import { pause } from "../../util/alarm.ts";
import { hash } from "../../util/hash.ts";
import { groupOf, type Message } from "../message.ts";
import type { Wakeup } from "../queue.ts";
import { encode, type Relay, type Timer } from "../wire.ts";
import type { Channel } from "./channel.ts";
import { nextOnGrid, rung } from "./grid.ts";
import { advance, STRIDE, toRelays } from "./relay.ts";

/** The longest delay that SQS gives a message. */
const HOP = 900_000;
/** The difference between hosts' clocks that timers allow for. */
const SKEW = 1000;
/** How long a letter that cannot be read here waits before it is offered again. */
const KEEP = 15_000;

/** Everything that is sent to the two queues: wake-ups to the FIFO one, and timers to the standard one. */
export class Post {
  readonly app: string;
  readonly wakeups: Channel;
  readonly #timers: Channel | undefined;

  /** A watcher sets no timers, and so has no timer queue. */
  constructor(app: string, wakeups: Channel, timers?: Channel) {
    this.app = app;
    this.wakeups = wakeups;
    this.#timers = timers;
  }

  get timers(): Channel {
    if (!this.#timers) throw new Error("there is no timer queue: set LATCH_TIMER_QUEUE_URL");
    return this.#timers;
  }

  /** Bulk goes by relay, unless one would let all of it out at once. */
  async send(wakeups: readonly Wakeup[]): Promise<void> {
    const bulk = wakeups.filter(({ bulk, message }) => bulk && message.type === "wake");
    const relayed = new Set(bulk.length > STRIDE ? bulk : []);
    await Promise.all([
      ...wakeups.map((wakeup) => relayed.has(wakeup) || this.wake(wakeup.message, wakeup.id)),
      ...toRelays([...relayed].map(({ message }) => message)).map((relay) => this.#relay(relay)),
    ]);
  }

  /** Acts on a relay that has reached the front. Its ids are fixed, so that a second delivery does not fork it. */
  async letOut(relay: Relay): Promise<void> {
    const { due, rest } = advance(relay);
    await Promise.all(due.map((message) => this.wake(message, relay.id)));
    if (rest) await this.#relay(rest);
  }

  #relay(relay: Relay): Promise<void> {
    const id = hash(relay.id, relay.keys.length);
    return this.wakeups.send({ body: encode(this.app, relay), group: id, id });
  }

  /** With no `id`, the wake-up is never taken for a repeat. */
  wake(message: Message, id: string = randomUUID()): Promise<void> {
    const group = this.group(message);
    return this.wakeups.send({ body: encode(this.app, message), group, id: hash(group, id) });
  }

  /** `message.due` is that of the timer that caused the pass, if one did. */
  later(message: Message, when: Requeue): Promise<void> {
    const group = this.group(message);
    // An id that has already been forwarded would be swallowed, so the time must be new on every host's clock.
    const floor = Math.max(Date.now() + SKEW, message.due ?? 0);
    const exact = "at" in when;
    // A backoff is a power of two already, and must keep doubling.
    const due = exact
      ? Math.ceil(Math.max(when.at, floor + 1) / 1000) * 1000
      : nextOnGrid(group, message.cause === "retry" ? when.after : rung(when.after), floor);
    const body = encode(this.app, { ...message, due, exact: exact || undefined });
    return this.arm({ type: "timer", due, group, id: hash(group, due, message.build), body });
  }

  /** Sends a letter round through the timer queue, untouched, to arrive again at `due`. */
  keep(body: string, group: string, due = Date.now() + KEEP): Promise<void> {
    return this.arm({ type: "timer", due, group, id: randomUUID(), body });
  }

  /** A distant timer hops through the FIFO queue on its way, since only that queue merges repeats. */
  arm(timer: Timer): Promise<void> {
    const now = Date.now();
    const hop = nextOnGrid(timer.group, HOP, Math.max(now + SKEW, timer.hop ?? 0));
    if (timer.due - now <= HOP || timer.due <= hop) return this.#delay(timer);
    return this.#delay({ ...timer, due: hop, id: hash(timer.id, hop), body: encode(this.app, { ...timer, hop }) });
  }

  /** Acts on a timer that has come off the timer queue. It is never forwarded early. */
  async fire(timer: Timer): Promise<void> {
    const early = timer.due - Date.now();
    if (early > SKEW) return this.#delay(timer);
    if (early > 0) await pause(early);
    await this.wakeups.send({ body: timer.body, group: timer.group, id: timer.id });
  }

  /** SQS delays by whole seconds. `fire` waits out the rest. */
  #delay(timer: Timer): Promise<void> {
    const delay = Math.floor(Math.min(Math.max(timer.due - Date.now(), 0), HOP) / 1000);
    return this.timers.send({ body: encode(this.app, timer), delay });
  }

  /** A message's SQS group. Hashed, since SQS limits a group id's length and characters. */
  group(message: Message): string {
    return hash(this.app, groupOf(message));
  }
}
