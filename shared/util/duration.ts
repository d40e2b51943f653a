/** Milliseconds, or text such as `"500ms"`, `"30s"`, `"5m"`, `"1h30m"` or `"2d"`. */
export type Duration = number | `${number}${string}`;

const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const PART = /(\d+(?:\.\d+)?)(ms|s|m|h|d)/g;

/** The milliseconds in a duration, or `undefined` if it is not one. */
export function parseDuration(value: unknown): number | undefined {
  if (typeof value === "number") return Number.isFinite(value) ? Math.max(0, value) : undefined;
  if (typeof value !== "string" || value === "" || value.replace(PART, "") !== "") return undefined;
  let total = 0;
  for (const [, count, unit = ""] of value.matchAll(PART)) total += Number(count) * (UNITS[unit] ?? 0);
  return total;
}

/** A duration for people, rounded to its largest unit's tenth. */
export function formatDuration(ms: number): string {
  const [unit, size] = Object.entries(UNITS).findLast(([, size]) => ms >= size) ?? ["ms", 1];
  return `${Number((ms / size).toFixed(unit === "ms" ? 0 : 1))}${unit}`;
}
