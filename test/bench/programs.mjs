import { spawn } from "node:child_process";
import { closeSync, openSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { printable } from "../../dist/shared/util/text.js";
import { summarize } from "./profile.mjs";

const PATIENCE = 120_000;

/** The programs under test. Each logs to a file and inherits no variable, NODE_EXTRA_CA_CERTS included. */
export class Programs {
  #running = new Set();
  #serial = 0;
  #folder;
  #env;
  #profiles;

  constructor(folder, env, profiles) {
    [this.#folder, this.#env, this.#profiles] = [folder, env, profiles];
    process.on("exit", () => {
      for (const { child } of this.#running) child.kill("SIGKILL");
    });
  }

  /** With `ends`, exiting with code 0 is no failure. */
  start(name, [file, ...args], { env, ends = false, profile } = {}) {
    const log = join(this.#folder, `${++this.#serial}-${name}.log`);
    const fd = openSync(log, "w");
    const startedAt = performance.now();
    const child = spawn(file, args, { env: { ...this.#env, ...env }, stdio: ["ignore", fd, fd] });
    closeSync(fd);
    const program = { name, child, pid: child.pid, startedAt, profile, output: () => readFileSync(log, "utf8") };
    program.ended = new Promise((resolve) => {
      child.on("error", (error) => resolve(error.message)).on("exit", (code, signal) => resolve(signal ?? code));
    }).then((how) => {
      if (!ends || how !== 0) program.failure = `${name} ended (${how})`;
    });
    this.#running.add(program);
    return program;
  }

  /** One of kubelatch's built hosts. */
  host(name, bundle, env) {
    const file = `${this.#serial + 1}-${name}.cpuprofile`;
    const flags = this.#profiles ? ["--cpu-prof", `--cpu-prof-dir=${this.#profiles}`, `--cpu-prof-name=${file}`] : [];
    const profile = this.#profiles && { file: join(this.#profiles, file), bundle };
    return this.start(name, [process.execPath, ...flags, bundle], { env: { PORT: "0", ...env }, profile });
  }

  /**
   * Waits for `done()`. It fails if a program does, or if `state()` stays the same for long. Times are taken where
   * events arrive, so polling here adds nothing to them.
   */
  async until(done, state) {
    for (let last, deadline; !done(); await sleep(10)) {
      const failure = [...this.#running].find((program) => program.failure)?.failure;
      if (failure) throw this.error(failure);
      if (state() !== last) [last, deadline] = [state(), performance.now() + PATIENCE];
      if (performance.now() > deadline) throw this.error(`no progress for ${PATIENCE / 1000} s, at: ${last}`);
    }
  }

  /** An error that quotes the end of each running program's log. */
  error(what) {
    const tails = [...this.#running].flatMap(({ name, output }) =>
      output()
        .split("\n")
        .filter(Boolean)
        .slice(-8)
        .map((line) => `\n  ${name}: ${printable(line)}`),
    );
    return new Error(what + tails.join(""));
  }

  async stopAll() {
    // A profile is written only on an orderly exit.
    for (const { child, profile } of this.#running) child.kill(profile ? "SIGTERM" : "SIGKILL");
    for (const program of this.#running) {
      await program.ended;
      this.#running.delete(program);
      if (program.profile) summarize(program.profile);
    }
  }
}
