import { type BuildOptions, build } from "esbuild";

/** The text of one self-contained script for Node. */
export async function bundleScript(options: BuildOptions): Promise<string> {
  const { outputFiles } = await build({
    ...options,
    banner: { js: 'const require = process.getBuiltinModule("module").createRequire(import.meta.url);' },
    bundle: true,
    format: "esm",
    platform: "node",
    minifyWhitespace: true,
    write: false,
    logLevel: "silent",
  });
  return outputFiles[0].text;
}
