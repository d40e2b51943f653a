import { Console } from "node:console";
import { Writable } from "node:stream";
import { createLogger, formatLine, type HostLogger } from "../../../shared/observe/log.ts";
import { printableLines } from "../../../shared/util/command.ts";
import { SetupError } from "../../../shared/util/setup-error.ts";
import { messageOf } from "../../../shared/util/text.ts";
import type { Secrets } from "./secrets.ts";

/**
 * Runs `work`, and then writes what it logged, through the logger, the console or a standard stream, to stderr.
 * The lines wait, since a value may be logged before it is put in a Secret and so known to be one.
 */
export async function holdingLogs<T>(
  level: string,
  secrets: Secrets,
  work: (log: HostLogger) => Promise<T>,
): Promise<T> {
  const held: (() => string)[] = [];
  const mask = (_field: string, value: unknown): unknown => (typeof value === "string" ? secrets.mask(value) : value);
  const write = (line: string): void => void held.push(() => `${formatLine(JSON.parse(line, mask))}\n`);
  const sink = new Writable({
    write(chunk, _encoding, done) {
      held.push(() => String(chunk));
      done();
    },
  });
  globalThis.console = new Console(sink);
  const { stdout, stderr } = process;
  const writers = [stdout.write, stderr.write] as const;
  // These streams will never say "drain" for the sink, so nobody may be told to wait.
  stdout.write = stderr.write = (...args: unknown[]) => Reflect.apply(sink.write, sink, args) || true;

  function release(): void {
    process.off("exit", endedEarly);
    [stdout.write, stderr.write] = writers;
    // Masked as a whole, since a value may have been written in pieces.
    stderr.write(printableLines(secrets.mask(held.map((line) => line()).join(""))));
  }

  /** The app's own exit code would pass for an answer. */
  function endedEarly(): void {
    release();
    stderr.write("kubelatch: the app called process.exit, or awaits something that can never happen\n");
    process.exitCode = 2;
  }

  process.on("exit", endedEarly);
  // Node's own report would be unmasked, and its exit code would say that something would change.
  const crashed = new Promise<never>((_resolve, reject) => {
    process.on("uncaughtException", (error) => {
      reject(new SetupError(`the app threw outside a pass: ${secrets.mask(messageOf(error))}`));
    });
  });
  try {
    return await Promise.race([crashed, work(createLogger({ level, destination: { write } }))]);
  } finally {
    release();
  }
}
