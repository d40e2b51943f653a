import { type DestinationStream, pino } from "pino";
import type { Logger } from "../define/context.ts";
import { printable } from "../util/text.ts";

export interface HostLogger extends Logger {
  child(fields: object): HostLogger;
}

export interface LogOptions {
  level: string;
  /** Lines for people instead of JSON. By default, when stdout is a terminal. */
  pretty?: boolean;
  /** Takes the JSON lines instead of stdout. */
  destination?: DestinationStream;
}

export function createLogger({ level, pretty = process.stdout.isTTY, destination }: LogOptions): HostLogger {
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
    destination ?? (pretty ? readable : undefined),
  );
}

/** One log record as a person reads it. */
export function formatLine({ time, level, controller, key, msg, stack, ...fields }: Record<string, unknown>): string {
  const details = Object.entries(fields).map(([name, value]) => {
    return `${name}=${typeof value === "string" && /^[\w./:-]+$/.test(value) ? value : JSON.stringify(value)}`;
  });
  const clock = new Date(String(time)).toTimeString().slice(0, 8);
  const parts = [clock, String(level).toUpperCase().padEnd(5), controller, key, msg, ...details];
  const frames = typeof stack === "string" ? stack.split("\n").filter((line) => /^\s+at /.test(line)) : [];
  return [parts.filter(Boolean).join(" "), ...frames.slice(0, 3)].map(printable).join("\n");
}
