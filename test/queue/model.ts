import { type Channel, EntryRefused } from "../../shared/queue/sqs/channel.ts";

export const VISIBILITY = 30;
const DEDUPLICATION = 300_000;

export const wait = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const never = () => new Promise(() => {});

/** One SQS queue as its documentation describes it, for a fake clock. `random` gives numbers in [0, 1). */
export class ModelQueue {
  messages = [];
  /** Every call that SQS would have refused. */
  violations = [];
  /** The chance that a call fails, half of the time after taking effect, and that a deleted timer comes again. */
  faults = 0;
  #ids = new Map();
  #polls = new Set();
  #serial = 0;
  #fifo;
  #random;

  constructor(fifo, random) {
    this.#fifo = fifo;
    this.#random = random;
  }

  /** One process's connection. Once that process is dead, nothing of its arrives and nothing is answered. */
  channel(alive): Channel {
    const call =
      (act) =>
      async (...args) => {
        await wait(this.#random() * (this.faults > 0 ? 400 : 20));
        if (!alive()) return never();
        const luck = this.#random();
        if (luck < this.faults / 2) throw new Error("unavailable");
        const result = await act(...args);
        if (luck < this.faults) throw new Error("lost reply");
        return alive() ? result : never();
      };
    return {
      send: call((outgoing) => this.#send(outgoing)),
      receive: call((max, seconds) => this.#receive(max, seconds)),
      delete: call((receipt) => this.#delete(receipt)),
      hide: call((receipt, seconds) => {
        const message = this.messages.find((each) => each.receipt === receipt && each.hiddenUntil > Date.now());
        if (!message) throw new EntryRefused("MessageNotInflight");
        this.#hide(message, seconds);
      }),
      attributes: async () => ({}),
    };
  }

  #send({ body, group = "", id, delay = 0 }) {
    const legal = this.#fifo ? group && id && delay === 0 : Number.isInteger(delay) && delay >= 0 && delay <= 900;
    if (!legal) this.violations.push({ group, id, delay });
    if (this.#fifo && Date.now() - this.#ids.get(id) < DEDUPLICATION) return;
    this.#ids.set(id, Date.now());
    const message = { messageId: `${++this.#serial}`, body, group, sentAt: Date.now() };
    this.messages.push(message);
    this.#hide(message, delay);
  }

  #hide(message, seconds) {
    message.hiddenUntil = Date.now() + seconds * 1000;
    setTimeout(() => this.#stir(), seconds * 1000);
  }

  #delete(receipt) {
    const message = this.messages.find((each) => each.receipt === receipt);
    if (!this.#fifo && this.#random() < this.faults) return;
    this.messages = this.messages.filter((each) => each !== message);
    this.#stir();
  }

  /** An idle poll is answered only when something stirs, and then emptily if it is over. That makes hours cheap. */
  async #receive(max, seconds) {
    for (const end = Date.now() + seconds * 1000; Date.now() <= end; ) {
      const batch = this.#available().slice(0, max);
      for (const message of batch) {
        message.receipt = `${++this.#serial}`;
        this.#hide(message, VISIBILITY);
      }
      if (batch.length > 0) return batch.map((message) => ({ ...message }));
      await new Promise((resolve) => this.#polls.add(resolve));
    }
    return [];
  }

  /** A FIFO queue skips groups with a message in flight, and gives all of one group before the next. */
  #available() {
    const hidden = ({ hiddenUntil }) => hiddenUntil > Date.now();
    if (!this.#fifo) return this.messages.filter((message) => !hidden(message)).reverse();
    const groups = [...new Set(this.messages.map(({ group }) => group))];
    return groups
      .map((group) => this.messages.filter((message) => message.group === group))
      .filter((messages) => !messages.some(hidden))
      .flat();
  }

  #stir() {
    for (const resolve of this.#polls) resolve();
    this.#polls.clear();
  }
}
