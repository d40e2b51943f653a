import { createLogger, type HostLogger } from "../observe/log.ts";
import { maskRecentSecrets } from "../reconcile/common/secrets.ts";
import type { Clock } from "../util/alarm.ts";
import { abridge, messageOf, stackOf } from "../util/text.ts";
import { readSettings, type Settings } from "./settings.ts";

export interface HostOptions {
  settings: Settings;
  log: HostLogger;
  /** Where the app's own settings, and the AWS SDK's endpoint and region, are read from. `process.env` unless given. */
  env?: NodeJS.ProcessEnv | undefined;
  /** The kubeconfig's context. Its current one unless given. */
  context?: string | undefined;
  /** What controllers and their timers go by. Real time unless given. */
  clock?: Clock | undefined;
  /** `false` keeps a watcher from reading or writing a checkpoint, for an emulated queue that will not last. */
  checkpoint?: boolean;
  /** Told once the port is ours, before anything runs. */
  onListening?: (about: { port: number; app: string; build: string; server: string }) => void;
}

export interface Host {
  port: number;
  /** Why it is not ready. Empty when it is. */
  problems(): string[];
  /** Resolves only if the host cannot go on. */
  failed: Promise<Error>;
  /** Resolves when running passes have finished. */
  stop(): Promise<void>;
}

/** In characters. */
const LONGEST_ERROR = 8000;

/** A promise that a controller forgot to await is that pass's fault, and must not stop every other object. */
export function surviveRejections(log: HostLogger): void {
  process.on("unhandledRejection", (error) => {
    const safe = (text = ""): string => abridge(maskRecentSecrets(text), LONGEST_ERROR);
    log.error(
      { error: safe(messageOf(error)), stack: safe(stackOf(error)) },
      "a promise failed and nothing awaited it",
    );
  });
}

/**
 * On a machine with memory to spare, V8 lets the heap reach four times what is live before it collects. A pod is
 * billed and killed by its peak, so a host collects sooner, unless Node was started with a figure of its own.
 */
function collectSooner(): void {
  const flags = [...process.execArgv, process.env.NODE_OPTIONS].join(" ");
  if (/heap[-_]growing/.test(flags)) return;
  // Not an import, which a function on Lambda would load too, and never use.
  process.getBuiltinModule("node:v8").setFlagsFromString("--heap-growing-percent=30");
}

/** Runs a host until the process is signalled. The first signal lets running passes finish; a second does not wait. */
export async function runProcess(start: (options: HostOptions) => Promise<Host>): Promise<void> {
  const settings = readSettings();
  const log = createLogger({ level: settings.LATCH_LOG_LEVEL });
  surviveRejections(log);

  let started = false;
  let signals = 0;
  const signalled = new Promise<undefined>((resolve) => {
    const onSignal = (signal: string): void => {
      if (!started || signals++ > 0) process.exit(started ? 1 : 0);
      log.info({ signal }, "stopping once running passes have finished");
      resolve(undefined);
    };
    process.on("SIGTERM", onSignal).on("SIGINT", onSignal);
  });

  const host = await start({ settings, log, onListening: (about) => log.info(about, "listening") });
  // Not sooner, since a changed flag voids V8's cache of the Node modules that are still to be loaded.
  collectSooner();
  started = true;
  const failure = await Promise.race([signalled, host.failed]);
  await host.stop();
  if (failure) throw failure;
  // A controller may have left timers or sockets behind.
  process.exit(0);
}
