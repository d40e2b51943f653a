import { readFile } from "node:fs/promises";
import { basename, resolve } from "node:path";
import { gzipSync } from "node:zlib";
import { printable } from "../../shared/util/text.ts";
import { type BuildOptions, buildApp } from "../build/build-app.ts";

const kilobytes = ({ length }: Buffer): string => `${Math.ceil(length / 1000)} kB`.padStart(8);

async function sizeOf(file: string): Promise<string> {
  const code = await readFile(file);
  return `  ${basename(file).padEnd(10)} ${kilobytes(code)} ${kilobytes(gzipSync(code))} gzipped`;
}

/** Builds the bundles and reports their sizes. Then ends the process. */
export async function build(options: BuildOptions): Promise<void> {
  const built = await buildApp(options);
  const sizes = await Promise.all(Object.values(built.files).map(sizeOf));
  const report = [`Build ${built.build} is in ${printable(resolve(options.out))}`, ...sizes];
  // The app may have left timers or sockets behind.
  process.stdout.write(`${report.join("\n")}\n`, () => process.exit(0));
}
