import { isSetupError } from "./setup-error.ts";
import { printable } from "./text.ts";

/** Text for a terminal that keeps its line breaks. */
export const printableLines = (text: string): string => text.split("\n").map(printable).join("\n");

/** Runs a process's main function. A `SetupError` ends the process with its message and no stack trace. */
export async function runCommand(main: () => Promise<unknown>): Promise<void> {
  // EPIPE only means that the reader of our output, such as `head`, has exited. A running pass should still finish.
  for (const stream of [process.stdout, process.stderr]) {
    stream.on("error", (error: NodeJS.ErrnoException) => {
      if (error.code !== "EPIPE") throw error;
    });
  }

  try {
    await main();
  } catch (error) {
    if (!isSetupError(error)) throw error;
    // The app may have left timers or sockets behind.
    process.stderr.write(`kubelatch: ${printableLines(error.message)}\n`, () => process.exit(1));
  }
}
