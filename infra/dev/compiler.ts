import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { Plugin } from "esbuild";
import { messageOf } from "../../shared/util/text.ts";
import { type CompiledApp, compileApp, findEntry } from "../build/load-app.ts";
import { FileChanges } from "./file-changes.ts";

/** A save or `npm install` anywhere may supply a missing import, so a compile that lacks one is retried on a timer. */
const UNRESOLVED_RETRY_DELAY = 500;

/** Compiles an app again and again, and knows when its last result is out of date. */
export class Compiler {
  readonly #file: string;
  readonly #folder: string;
  readonly #changes = new FileChanges();
  #count = 0;
  #retryAt = Number.POSITIVE_INFINITY;

  constructor(file: string, folder: string) {
    this.#file = file;
    this.#folder = folder;
  }

  /** Whether a file that the last compile read has been saved since, however that compile ended. */
  readonly saved = (): boolean => this.#changes.any();

  get isRetryDue(): boolean {
    return Date.now() >= this.#retryAt;
  }

  async compile(): Promise<CompiledApp> {
    const recordInputs: Plugin = {
      name: "record-inputs",
      setup: (build) => build.onLoad({ filter: /./, namespace: "file" }, ({ path }) => void this.#changes.record(path)),
    };
    this.#retryAt = Number.POSITIVE_INFINITY;
    this.#changes.forget();
    this.#changes.record(this.#file);
    try {
      const entry = await findEntry(this.#file);
      this.#count++;
      return await compileApp(entry, join(this.#folder, `${this.#count}.mjs`), [recordInputs]);
    } catch (error) {
      if (/Could not resolve|config\.json:|package\.json:/.test(messageOf(error)))
        this.#retryAt = Date.now() + UNRESOLVED_RETRY_DELAY;
      throw error;
    }
  }

  async remove({ outfile }: CompiledApp): Promise<void> {
    await rm(outfile, { force: true });
  }
}
