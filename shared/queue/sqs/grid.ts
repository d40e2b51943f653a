import { hash } from "../../util/hash.ts";
import { groupOf, type Message } from "../message.ts";
import type { Timer } from "../queue.ts";

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const STEPS = [1, 2, 5, 10, 15, 30];
const DELAYS = [
  ...STEPS.map((count) => count * SECOND),
  ...STEPS.map((count) => count * MINUTE),
  ...[1, 2, 5, 10, 24, 48, 120, 240, 720].map((count) => count * HOUR),
];

/** A message's SQS group. Hashed, since SQS limits a group id's length and characters. */
export function groupId(app: string, message: Message): string {
  return hash(app, groupOf(message));
}

/** Rounds a delay down to one of a few fixed steps, so that delays with jitter still meet on one grid. */
export function roundDelay(delay: number): number {
  return DELAYS.findLast((step) => step <= delay) ?? SECOND;
}

/**
 * The first point after `time` on a group's grid. SQS cannot cancel a timer, so timers are made to fall on the same
 * points, where deduplication merges them. The phase comes from the group, which spreads different keys out.
 */
export function nextOnGrid(group: string, period: number, time: number): number {
  const phase = Number.parseInt(hash(group).slice(0, 12), 16) % period;
  return phase + (Math.floor((time - phase) / period) + 1) * period;
}

/** The difference between hosts' clocks that timers allow for. */
export const CLOCK_SKEW = 1000;

/** The epoch time at which a timer is due on SQS. `lastDue` is that of the timer before it, if that caused the pass. */
export function dueOnGrid(group: string, { when, fixed }: Omit<Timer, "message">, now: number, lastDue = 0): number {
  // SQS drops an id that it has already forwarded, so the time must still be ahead on every host's clock.
  const earliest = Math.max(now + CLOCK_SKEW, lastDue);
  if ("at" in when) return Math.ceil(Math.max(when.at, earliest + 1) / SECOND) * SECOND;
  return nextOnGrid(group, fixed ? when.after : roundDelay(when.after), earliest);
}
