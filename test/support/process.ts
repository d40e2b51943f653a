import { spawn } from "node:child_process";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { onTestFinished, vi } from "vitest";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const CLI = join(ROOT, "dist/infra/cli/main.js");

export interface ProcessOptions {
  /** Added to the clean environment. `undefined` removes a variable. */
  env?: Record<string, string | undefined>;
  cwd?: string;
}

export interface Started {
  pid: number;
  stdout(): string;
  stderr(): string;
  /** The complete JSON lines on stdout so far. */
  logs(): Record<string, unknown>[];
  /** Waits for the "listening" line. Fails with the process's output if it ends first. */
  port(): Promise<number>;
  kill(signal?: NodeJS.Signals): void;
  /** The exit code, or the signal that ended it, once all its output has been read. */
  exited: Promise<number | NodeJS.Signals>;
}

/** A folder outside the checkout that holds `files`, and is removed when the test finishes. */
export function tempFolder(files: Record<string, string> = {}): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "kubelatch-test-")));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return folder;
}

/** Writes an app file, and any `others` beside it, into a temp folder. Returns the app file's path. */
export function writeApp(source: string, others: Record<string, string> = {}): string {
  return join(tempFolder({ ...others, "app.ts": source }), "app.ts");
}

function cleanEnv(): NodeJS.ProcessEnv {
  const kept = Object.entries(process.env).filter(([name]) => !/^(LATCH_|KUBERNETES_|VITEST|NODE_ENV$)/.test(name));
  // With no KUBECONFIG at all, a tool would fall back to the machine's own.
  return { ...Object.fromEntries(kept), KUBECONFIG: join(ROOT, "test/no-kubeconfig"), PORT: "0" };
}

/** Starts a process that inherits no cluster and no settings, and is ended when the test finishes. */
export function startProcess(command: string, args: string[], { env, cwd = ROOT }: ProcessOptions = {}): Started {
  const child = spawn(command, args, { cwd, env: { ...cleanEnv(), ...env }, stdio: ["ignore", "pipe", "pipe"] });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  let ended = false;
  const exited = new Promise<number | NodeJS.Signals>((resolve, reject) => {
    child.on("error", reject).on("close", (code, signal) => {
      ended = true;
      resolve(code ?? (signal as NodeJS.Signals));
    });
  });

  onTestFinished(async () => {
    if (ended) return;
    // SIGTERM first, so that it can end what it started. SIGCONT, in case the test froze it.
    child.kill("SIGTERM");
    child.kill("SIGCONT");
    const force = setTimeout(() => {
      child.kill("SIGKILL");
      child.stdout.destroy();
      child.stderr.destroy();
    }, 10_000);
    await exited.finally(() => clearTimeout(force));
  });

  const logs = () => {
    const complete = output.stdout.split("\n").slice(0, -1);
    return complete.filter((line) => line.startsWith("{")).map((line) => JSON.parse(line));
  };
  const listening = () => logs().find(({ msg }) => msg === "listening");
  return {
    pid: child.pid as number,
    stdout: () => output.stdout,
    stderr: () => output.stderr,
    logs,
    async port() {
      await vi.waitUntil(() => listening() ?? ended, { timeout: 90_000, interval: 25 });
      if (!listening()) throw new Error(`it ended without listening:\n${output.stdout}${output.stderr}`);
      return listening().port;
    },
    kill: (signal = "SIGTERM") => void child.kill(signal),
    exited,
  };
}

/** Starts the built `kubelatch` command. */
export function startCli(args: string[], options?: ProcessOptions): Started {
  return startProcess(process.execPath, [CLI, ...args], options);
}
