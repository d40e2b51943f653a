import { hash } from "../../util/hash.ts";

const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000];
const STEPS = [1, 2, 5, 10, 15, 30];
const LADDER = [
  ...STEPS.map((count) => count * SECOND),
  ...STEPS.map((count) => count * MINUTE),
  ...[1, 2, 5, 10, 24, 48, 120, 240, 720].map((count) => count * HOUR),
];

/** Rounds a delay down to a fixed ladder, so that delays with jitter still meet on one grid. */
export function rung(delay: number): number {
  return LADDER.findLast((step) => step <= delay) ?? SECOND;
}

/**
 * The first point after `time` on a group's grid. SQS cannot cancel a timer, so timers are made to fall on the same
 * points, where deduplication merges them. The phase comes from the group, which spreads different keys out.
 */
export function nextOnGrid(group: string, period: number, time: number): number {
  const phase = Number.parseInt(hash(group).slice(0, 12), 16) % period;
  return phase + (Math.floor((time - phase) / period) + 1) * period;
}
