import type { Lease } from "../../reconcile/common/outcome.ts";
import { pause, setAlarm } from "../../util/alarm.ts";
import { retryDelay } from "../../util/retry.ts";
import { type Channel, EntryRefused } from "./channel.ts";

/**
 * A worker's hold on a message group, which lasts while its messages stay hidden. Every term is counted from before
 * the request that won it, and ends a little early, so the lease always lapses here before it does in SQS.
 */
export class VisibilityLease implements Lease {
  readonly #lost = new AbortController();
  readonly #ended = new AbortController();
  readonly #seconds: number;
  #expiry = 0;
  #cancelAlarm = (): void => {};

  /** `askedAt` is when the request that received the messages was sent. */
  constructor(channel: Channel, receipts: readonly string[], seconds: number, askedAt: number) {
    this.#seconds = seconds;
    this.#renew(askedAt);
    void this.#heartbeat(channel, receipts);
  }

  get signal(): AbortSignal {
    return this.#lost.signal;
  }

  held(): boolean {
    if (Date.now() >= this.#expiry) this.#lost.abort();
    return !this.signal.aborted;
  }

  /** Stops the heartbeat. */
  end(): void {
    // The default reason is an exception, whose stack trace costs more than the rest of a lease.
    this.#ended.abort("ended");
    this.#cancelAlarm();
  }

  #renew(askedAt: number): void {
    this.#expiry = askedAt + this.#seconds * 950;
    this.#cancelAlarm();
    this.#cancelAlarm = setAlarm(this.#expiry, () => this.#lost.abort());
  }

  async #heartbeat(channel: Channel, receipts: readonly string[]): Promise<void> {
    const ended = this.#ended.signal;
    for (let failures = 0; ; ) {
      await pause(failures > 0 ? retryDelay(failures - 1) : this.#expiry - this.#seconds * 600 - Date.now(), ended);
      if (ended.aborted || !this.held()) return;
      const askedAt = Date.now();
      try {
        await Promise.all(receipts.map((receipt) => channel.hide(receipt, this.#seconds)));
        if (!ended.aborted && this.held()) this.#renew(askedAt);
        failures = 0;
      } catch (error) {
        if (error instanceof EntryRefused) this.#lost.abort();
        failures++;
      }
    }
  }
}
