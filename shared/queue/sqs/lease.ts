import type { Lease } from "../../reconcile/common/outcome.ts";
import { pause, setAlarm } from "../../util/alarm.ts";
import { retry } from "../../util/retry.ts";
import { type Channel, EntryRefused } from "./channel.ts";

/** A lease on an SQS message group. */
export interface GroupLease extends Lease {
  /** Stops renewing it. Gives whether the group's messages are still hidden, and so are ours to delete. */
  end(): boolean;
}

/** The share of the visibility timeout for which a lease lasts, so that it lapses here before it does in SQS. */
const TERM = 0.95;
/** The share after which it is renewed. */
const RENEW_AFTER = 0.35;

/** Keeps a group's messages hidden. Every term is counted from before the request that won it. */
export class VisibilityLease implements GroupLease {
  readonly #lost = new AbortController();
  readonly #ended = new AbortController();
  readonly #seconds: number;
  #askedAt = 0;
  #cancelAlarm = (): void => {};

  /** `askedAt` is when the request that received the messages was sent. */
  constructor(channel: Channel, receipts: readonly string[], seconds: number, askedAt: number) {
    this.#seconds = seconds;
    this.#startTerm(askedAt);
    void this.#heartbeat(channel, receipts);
  }

  get signal(): AbortSignal {
    return this.#lost.signal;
  }

  held(): boolean {
    if (Date.now() >= this.#timeAt(TERM)) this.#lost.abort();
    return !this.signal.aborted;
  }

  end(): boolean {
    // The default reason is an exception, whose stack trace costs more than the rest of a lease.
    this.#ended.abort("ended");
    this.#cancelAlarm();
    return this.held();
  }

  #timeAt(share: number): number {
    return this.#askedAt + this.#seconds * 1000 * share;
  }

  #startTerm(askedAt: number): void {
    this.#askedAt = askedAt;
    this.#cancelAlarm();
    this.#cancelAlarm = setAlarm(this.#timeAt(TERM), () => this.#lost.abort());
  }

  async #heartbeat(channel: Channel, receipts: readonly string[]): Promise<void> {
    const { signal } = this.#ended;
    const needed = (): boolean => !signal.aborted && this.held();
    const renew = async (): Promise<void> => {
      if (!needed()) return;
      const askedAt = Date.now();
      await Promise.all(receipts.map((receipt) => channel.hide(receipt, this.#seconds)));
      if (needed()) this.#startTerm(askedAt);
    };
    while (needed()) {
      await pause(this.#timeAt(RENEW_AFTER) - Date.now(), signal);
      const shouldRetry = (error: unknown): boolean => !(error instanceof EntryRefused);
      await retry(renew, { shouldRetry, signal }).catch(() => this.#lost.abort());
    }
  }
}
