import type { Lease, Outcome } from "../reconcile/common/outcome.ts";
import type { Message } from "./message.ts";

export interface Wakeup {
  message: Message;
  /** A queue may drop a wake-up whose id it has already taken, so equal ids must mean the same change. */
  id: string;
  /** One of many, such as a resync's. It gives way to changes. */
  bulk?: boolean;
}

/** Runs a message's pass, in this process or another. It never throws. `queuedAt` is an epoch time. */
export type Executor = (message: Message, lease: Lease, queuedAt?: number) => Promise<Outcome>;

export interface Worker {
  /** Why it cannot take messages. Empty when it can. */
  problems(): string[];
  /** Starts no more passes, and resolves when the running ones have finished. */
  stop(): Promise<void>;
}

export interface Queue {
  /** Whether what it has accepted outlives this process. */
  readonly durable: boolean;
  /** How many wake-ups wait, by controller, or under `""` if the queue cannot tell. */
  depth(): Promise<Map<string, number>>;
  /** Once this resolves, each wake-up will be followed by a pass that starts after the call began. */
  send(wakeups: readonly Wakeup[]): Promise<void>;
  /** Hands messages to `execute`, one of a group at a time, and acts on each outcome's follow-up. */
  work(execute: Executor, concurrency: number): Worker;
}
