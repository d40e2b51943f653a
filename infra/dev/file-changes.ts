import { statSync } from "node:fs";

/**
 * Detects changed files by polling their paths. Unlike `fs.watch`, this also works for an editor that saves by rename,
 * a file that is deleted and made again, and a folder that is mounted from another machine.
 */
export class FileChanges {
  readonly #seen = new Map<string, string>();

  /** Call it before reading the file, so that a save during the reading is not missed. */
  record(path: string): void {
    this.#seen.set(path, versionOf(path));
  }

  /** Whether a file is new to us, or differs from when it was recorded. */
  differs(path: string): boolean {
    return this.#seen.get(path) !== versionOf(path);
  }

  any(): boolean {
    return [...this.#seen.keys()].some((path) => this.differs(path));
  }

  forget(path?: string): void {
    if (path === undefined) this.#seen.clear();
    else this.#seen.delete(path);
  }
}

function versionOf(path: string): string {
  try {
    const { ino, size, mtimeMs, ctimeMs } = statSync(path);
    return `${ino} ${size} ${mtimeMs} ${ctimeMs}`;
  } catch {
    return "absent";
  }
}
