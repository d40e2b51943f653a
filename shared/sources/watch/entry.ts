import { randomUUID } from "node:crypto";
import { groupOf, type Message } from "../../queue/message.ts";
import { hash } from "../../util/hash.ts";

/** The write behind a wake-up. Every watcher that sees it gives it the same id. */
export interface Change {
  /** The stream that it came by. Changes are in order only within one. */
  stream: string;
  id: string;
}

/** All that the outbox holds for one key, which leaves it as one wake-up. */
export interface Entry {
  message: Message;
  /** The newest change from each stream. */
  changes?: Map<string, string> | undefined;
  /** Whether a list asked for it. With no change as well, it is bulk. */
  listed: boolean;
  /** The serial number of the oldest change folded into it. */
  oldest: number;
  /** Kept once it has been sent, so that the queue knows a second try for a repeat. */
  id?: string;
}

/** A wake-up that waits for a build is kept apart, so that no change waits with it. */
export function slotOf(message: Message): string {
  return `${groupOf(message)}/${message.build ?? ""}`;
}

/** One entry that stands for both. It has no id yet, as the newer has not been sent. */
export function fold(older: Entry, newer: Entry): Entry {
  return {
    message: older.changes && !newer.changes ? older.message : newer.message,
    changes: (older.changes ?? newer.changes) && new Map([...(older.changes ?? []), ...(newer.changes ?? [])]),
    listed: older.listed || newer.listed,
    oldest: older.oldest,
  };
}

/** One stream's newest id would not do: another watcher may have sent it before the other streams' changes. */
export function idOf(entry: Entry): string {
  const { changes, listed } = entry;
  entry.id ??= changes && !listed ? hash([...changes.values()].sort()) : randomUUID();
  return entry.id;
}
