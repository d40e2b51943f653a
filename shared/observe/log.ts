import { type DestinationStream, pino } from "pino";
import type { Logger } from "../define/context.ts";
import { extend } from "../util/json.ts";
import { printable } from "../util/text.ts";
import type { FinishedPass } from "./series.ts";

export interface HostLogger extends Logger {
  child(fields: object): HostLogger;
}

export interface LogOptions {
  level: string;
  /** Takes the JSON lines instead of stdout. */
  destination?: DestinationStream;
}

/** Writes JSON lines, or lines for people when stdout is a terminal. */
export function createLogger({ level, destination }: LogOptions): HostLogger {
  const readable = { write: (line: string) => process.stdout.write(`${formatLine(JSON.parse(line))}\n`) };
  return pino(
    {
      level,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      // JSON leaves some control characters as they are, and `kubectl logs` would hand them to a terminal.
      hooks: { streamWrite: (line) => `${printable(line.trimEnd())}\n` },
      formatters: { level: (label) => ({ level: label }) },
    },
    destination ?? (process.stdout.isTTY ? readable : undefined),
  );
}

/** The one line that ends each pass. */
export function logPass({ message, outcome, log, duration }: FinishedPass): void {
  const { cause, source, attempt } = message;
  const fields = { outcome: outcome.type, cause, source, attempt: attempt || undefined, ms: Math.round(duration) };
  const { why, stack } = outcome.details ?? {};
  if (outcome.type === "retry") log.error({ ...fields, error: outcome.message, stack }, "pass ended");
  else if (outcome.type === "stalled") log.warn({ ...fields, error: outcome.message }, "pass ended");
  else log.info(extend(fields, { why }), "pass ended");
}

/** One log record as a person reads it. */
export function formatLine({ time, level, controller, key, msg, stack, ...fields }: Record<string, unknown>): string {
  const details = Object.entries(fields).map(([name, value]) => {
    return `${name}=${typeof value === "string" && /^[\w./:-]+$/.test(value) ? value : JSON.stringify(value)}`;
  });
  const clock = new Date(String(time)).toTimeString().slice(0, 8);
  const parts = [clock, String(level).toUpperCase().padEnd(5), controller, key, msg, ...details];
  const frames = typeof stack === "string" ? topFrames(stack) : [];
  return [printable(parts.filter(Boolean).join(" ")), ...frames].join("\n");
}

/** The first three frames of a stack, safe to print. */
export function topFrames(stack: string): string[] {
  const frames = stack.split("\n").filter((line) => /^\s+at /.test(line));
  return frames.slice(0, 3).map(printable);
}
