import {
  closeSync,
  existsSync,
  lstatSync,
  mkdirSync,
  openSync,
  rmdirSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname, join, relative } from "node:path";
import { SetupError } from "../../shared/util/setup-error.ts";
import { messageOf, printable } from "../../shared/util/text.ts";

/** Contents by relative path. */
export type Files = Map<string, string | Buffer>;

/** The folders that lead to a path, outermost first. */
const parentsOf = (path: string): string[] =>
  dirname(path) === path ? [] : [...parentsOf(dirname(path)), dirname(path)];

/** A broken symbolic link counts as taken too. */
const isTaken = (path: string): boolean => lstatSync(path, { throwIfNoEntry: false }) !== undefined;
const isFolder = (path: string): boolean => existsSync(path) && statSync(path).isDirectory();

const cannotWrite = (folder: string, error: unknown): SetupError =>
  new SetupError(
    `cannot write to ${folder}: ${messageOf(error)}. Nothing was changed. Mend that, or name another folder`,
  );

/** Throws unless a file can be made at each path without replacing anything. It names all that is in the way. */
export function requireFree(folder: string, paths: string[]): void {
  function obstacleTo(path: string): string[] {
    const file = join(folder, path);
    const blocked = parentsOf(file).find((parent) => isTaken(parent) && !isFolder(parent));
    if (blocked) {
      const isInside = blocked.startsWith(join(folder, "/"));
      return [`${isInside ? relative(folder, blocked) : blocked} (not a folder)`];
    }
    return isTaken(file) ? [path] : [];
  }
  let obstacles: Set<string>;
  try {
    obstacles = new Set(paths.flatMap(obstacleTo));
  } catch (error) {
    throw cannotWrite(folder, error);
  }
  if (obstacles.size === 0) return;
  const list = [...obstacles].map((each) => `  ${printable(each)}`).join("\n");
  throw new SetupError(
    `init never overwrites, and these are in the way of a project in ${printable(folder)}:\n${list}\nNothing was written. Move them, or name another folder`,
  );
}

/** Makes every file, or none: after a failure it removes what it made, and only that. */
export function writeAll(folder: string, files: Files): void {
  const undo: (() => void)[] = [];
  try {
    for (const [path, content] of files) {
      const file = join(folder, path);
      for (const parent of parentsOf(file).filter((each) => !isFolder(each))) {
        mkdirSync(parent);
        undo.push(() => rmdirSync(parent));
      }
      // Exclusive, as the file may have appeared since the check.
      const descriptor = openSync(file, "wx");
      undo.push(() => rmSync(file));
      try {
        writeFileSync(descriptor, content);
      } finally {
        closeSync(descriptor);
      }
    }
  } catch (error) {
    for (const step of undo.reverse()) {
      try {
        step();
      } catch {
        // Someone else has put a file in that folder, so it stays.
      }
    }
    throw cannotWrite(folder, error);
  }
}
