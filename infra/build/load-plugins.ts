import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, extname } from "node:path";
import { pathToFileURL } from "node:url";
import { type OnResolveArgs, type OnResolveResult, type Plugin, transform } from "esbuild";

const BARE = /^[^./]/;
const INSTALLED = /[\\/]node_modules[\\/].*\.([cm]?js|node)$/;
/** Marks a plugin's own call of `resolve`, so that its `onResolve` hook does not recurse. */
const NESTED = Symbol("nested");

/**
 * Leaves installed packages out of a bundle and names them by absolute path, so that it loads from any folder.
 * "kubelatch" is always the running library, and zod is ours when the app has none.
 */
export function linkPackages(): Plugin {
  const link = (path: string, { kind }: OnResolveArgs): OnResolveResult => ({
    path: kind === "require-call" || kind === "require-resolve" ? path : pathToFileURL(path).href,
    external: true,
  });
  return {
    name: "link-packages",
    setup(build) {
      build.onResolve({ filter: /^kubelatch(\/[\w-]+)?$/ }, (args) => {
        try {
          return link(createRequire(import.meta.url).resolve(args.path), args);
        } catch {
          return { errors: [{ text: `kubelatch has no "${args.path}". Import from "kubelatch"` }] };
        }
      });
      build.onResolve({ filter: BARE }, async (args) => {
        if (args.pluginData === NESTED || args.kind === "entry-point") return undefined;
        const { kind, importer } = args;
        const from = (resolveDir: string) =>
          build.resolve(args.path, { kind, importer, resolveDir, pluginData: NESTED });
        let resolved = await from(args.resolveDir);
        if (!resolved.path && /^zod(\/|$)/.test(args.path)) resolved = await from(import.meta.dirname);
        const { path } = resolved;
        return INSTALLED.test(path) ? link(path, args) : undefined;
      });
    },
  };
}

/** Records each bundled file's text in `sources`, and keeps its `import.meta` pointing at the file itself. */
export function readSources(sources: Map<string, string>): Plugin {
  return {
    name: "read-sources",
    setup(build) {
      build.onLoad({ filter: /./, namespace: "file" }, async ({ path }) => {
        const text = await readFile(path, "utf8");
        sources.set(path, text);
        if (!/^\.[cm]?[jt]s$/.test(extname(path)) || !text.includes("import.meta")) return undefined;
        const url = pathToFileURL(path).href;
        const define = {
          "import.meta.url": JSON.stringify(url),
          "import.meta.filename": JSON.stringify(path),
          "import.meta.dirname": JSON.stringify(dirname(path)),
        };
        return transform(text, { loader: "ts", define, sourcefile: url, sourcemap: "inline" }).then(
          ({ code }) => ({ contents: code, loader: "ts" }),
          // The bundler meets the same syntax error next, and reports it with the others.
          () => undefined,
        );
      });
    },
  };
}
