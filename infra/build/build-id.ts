import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { type BuildOptions, build, type Plugin } from "esbuild";
import { hash } from "../../shared/util/hash.ts";
import { ownLibrary } from "./bundle-plugins.ts";
import { BUNDLES } from "./entries.ts";

/** Has esbuild follow imports as Node resolves them. Its output is thrown away. */
const SCAN: BuildOptions = {
  outdir: "unused",
  write: false,
  bundle: true,
  platform: "node",
  format: "esm",
  conditions: [],
  logLevel: "silent",
};

/**
 * The build id of an app, which every command and every bundle uses. It changes with the app's sources, with the files
 * that it imports from packages, and with kubelatch's own code, and does not depend on where any of them are.
 */
export async function buildIdOf(entry: string, sourceHash: string): Promise<string> {
  const files = await Promise.all([appFiles(entry), libraryFiles()]);
  const hashes: string[] = [];
  // One at a time, as a large package has more files than a process may open at once.
  for (const file of files.flat()) hashes.push(hash(basename(file), await readFile(file, "latin1")));
  return hash(sourceHash, hashes.sort());
}

/** Every file that the app imports, directly or not, except kubelatch's. */
async function appFiles(entry: string): Promise<string[]> {
  const files: string[] = [];
  const plugins = [recordFiles(files), ownLibrary()];
  await build({ ...SCAN, entryPoints: [entry], absWorkingDir: dirname(entry), plugins }).catch(() => {
    // A package that cannot be bundled, such as a native one, can still be run. esbuild has visited every file anyway.
  });
  return files;
}

/** The compiled files of kubelatch that an app or a host imports. Its folder may hold others, from earlier builds. */
async function libraryFiles(): Promise<string[]> {
  const files: string[] = [];
  const index = createRequire(import.meta.url).resolve("kubelatch");
  const hosts = BUNDLES.map((name) => join(dirname(index), "hosts", `${name}.js`));
  await build({ ...SCAN, entryPoints: [index, ...hosts], packages: "external", plugins: [recordFiles(files)] });
  return files;
}

/** Adds each file that esbuild loads to `files`, and does not follow imports of "kubelatch". */
function recordFiles(files: string[]): Plugin {
  return {
    name: "note-files",
    setup(scan) {
      scan.onResolve({ filter: /^kubelatch(\/|$)/ }, () => ({ external: true }));
      scan.onLoad({ filter: /./, namespace: "file" }, ({ path }) => void files.push(path));
    },
  };
}
