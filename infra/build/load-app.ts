import { mkdtemp, realpath, rm, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join, relative, resolve, sep } from "node:path";
import { pathToFileURL } from "node:url";
import { type BuildFailure, build, type Message, type Plugin } from "esbuild";
import { type App, defineApp } from "../../shared/define/app.ts";
import { hash } from "../../shared/util/hash.ts";
import { isObject } from "../../shared/util/json.ts";
import { isSetupError, SetupError } from "../../shared/util/setup-error.ts";
import { messageOf } from "../../shared/util/text.ts";
import { buildIdOf } from "./build-id.ts";
import { linkPackages, readSources } from "./load-plugins.ts";
import { VERSION } from "./version.ts";

export interface LoadedApp {
  app: App;
  /** The build id. See `buildIdOf`. */
  build: string;
  /** The absolute paths of the app's own sources. */
  inputs: string[];
}

export interface CompiledApp extends Pick<LoadedApp, "inputs"> {
  /** A hash of only the app's own sources and kubelatch's version, which is quick enough to compute on each reload. */
  build: string;
  entry: string;
  outfile: string;
}

/** Compiles and runs an app file, writing nothing beside it. Every fault in the app is a `SetupError`. */
export async function loadApp(file: string): Promise<LoadedApp> {
  const entry = await findEntry(file);
  const folder = await scratchFolder();
  try {
    const compiled = await compileApp(entry, join(folder, "app.mjs"));
    const [app, build] = await Promise.all([evaluateApp(compiled), buildIdOf(entry, compiled.build)]);
    return { app, build, inputs: compiled.inputs };
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** The real path of an app file. */
export async function findEntry(file: string): Promise<string> {
  const fix = "Name the file that exports defineApp(...) with --app FILE";
  const path = await realpath(file).catch((error: NodeJS.ErrnoException) => {
    const why = error.code === "ENOENT" ? "does not exist" : `cannot be read (${error.code})`;
    throw new SetupError(`the app file ${resolve(file)} ${why}. ${fix}`);
  });
  if (!(await stat(path)).isFile()) throw new SetupError(`${path} is not a file. ${fix}`);
  return path;
}

async function scratchFolder(): Promise<string> {
  try {
    return await realpath(await mkdtemp(join(tmpdir(), "kubelatch-bundle-")));
  } catch (error) {
    throw new SetupError(`cannot compile the app: ${messageOf(error)}. Set TMPDIR to a writable folder`);
  }
}

/** Bundles the app's own sources into `outfile`, without running them. */
export async function compileApp(entry: string, outfile: string, plugins: Plugin[] = []): Promise<CompiledApp> {
  const sources = new Map<string, string>();
  await build({
    entryPoints: [entry],
    outfile,
    absWorkingDir: dirname(entry),
    bundle: true,
    platform: "node",
    format: "esm",
    target: `node${process.versions.node}`,
    // Turns off the bundlers' "module" condition, so that packages resolve as Node resolves them.
    conditions: [],
    sourcemap: "inline",
    logLevel: "silent",
    banner: { js: `const require = process.getBuiltinModule("module").createRequire(${JSON.stringify(entry)});` },
    plugins: [...plugins, linkPackages(), readSources(sources)],
  }).catch((failure: BuildFailure) => {
    throw compileError(failure, dirname(entry));
  });
  const portable = [...sources].map(([path, text]) => hash(relative(dirname(entry), path).split(sep), text));
  return { entry, outfile, build: hash(VERSION, portable.sort()), inputs: [...sources.keys()].sort() };
}

/** esbuild's failure as a `SetupError` that lists each fault's place. Any other error is returned as it is. */
export function compileError(failure: BuildFailure, folder: string): Error {
  if (!failure.errors?.length) return failure;
  const faults = failure.errors.map((error) => describe(error, folder));
  return new SetupError(["the app does not compile. Correct it and try again:", ...faults].join("\n"));
}

function describe({ text, location }: Message, folder: string): string {
  const missing = /^Could not resolve "(.)/.exec(text)?.[1];
  let fix = "";
  if (missing) fix = /[./]/.test(missing) ? ". Check the path" : ". Install the package with npm install";
  if (!location) return text;
  const { file, line, column, lineText } = location;
  // esbuild counts bytes from 0, and editors count characters from 1.
  const character = Buffer.from(lineText).subarray(0, column).toString().length + 1;
  return `${resolve(folder, file)}:${line}:${character}: ${text}${fix}\n    ${lineText.trim()}`.trimEnd();
}

/** Runs a compiled app's top level in this process. */
export async function evaluateApp({ entry, outfile, inputs }: CompiledApp): Promise<App> {
  process.setSourceMapsEnabled(true);
  const { default: exported } = await import(pathToFileURL(outfile).href).catch((error: unknown) => {
    const where = placeOf(error, inputs) ?? entry;
    if (isSetupError(error)) throw new SetupError(`${where}: ${error.message}`);
    throw new SetupError(`${where}: the app threw while loading: ${messageOf(error)}. Correct it and try again`);
  });
  if (isObject(exported) && "controllers" in exported) return defineApp(exported as unknown as App);
  const fault = exported === undefined ? "has no default export" : "has a default export that is not an app";
  throw new SetupError(`${entry} ${fault}. End it with: export default defineApp({ name, controllers })`);
}

/** The innermost `file:line:column` of an error's stack that is in the app's own sources. */
export function placeOf(error: unknown, inputs: string[]): string | undefined {
  const frames = error instanceof Error ? (error.stack ?? "").split("\n") : [];
  for (const frame of frames) {
    const position = /^\s+at .*(:\d+:\d+)\)?$/.exec(frame)?.[1];
    const input = position && inputs.find((path) => frame.includes(path + position));
    if (input) return input + position;
  }
  return undefined;
}
