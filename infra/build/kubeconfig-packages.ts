import { dirname, sep } from "node:path";
import { build, type Plugin } from "esbuild";
import { libraryFile } from "./entries.ts";

const NAMESPACE = "kubeconfig-packages";
const PACKAGES = /^(@kubernetes\/client-node\/dist\/config\.js|js-yaml)$/;
const ENTRY = 'export { KubeConfig } from "@kubernetes/client-node/dist/config.js"; export * from "js-yaml";';

/**
 * Keeps the packages that read a kubeconfig from slowing the start of a bundle that reads none. Node parses all of a
 * bundle's code before it runs any, but only skims a string. So these packages go in as one string, which is compiled
 * when kubelatch first imports them. An app's own imports of them are bundled as usual.
 */
export function kubeconfigPackages(): Plugin {
  const library = dirname(libraryFile("index")) + sep;
  return {
    name: NAMESPACE,
    setup(bundle) {
      bundle.onResolve({ filter: PACKAGES }, ({ importer }) =>
        importer.startsWith(library) ? { path: "index.js", namespace: NAMESPACE } : undefined,
      );
      bundle.onLoad({ filter: /./, namespace: NAMESPACE }, async () => {
        const code = JSON.stringify(await bundlePackages());
        const compiled = `process.getBuiltinModule("vm").compileFunction(${code}, ["module", "require"])`;
        return { contents: `${compiled}(module, process.getBuiltinModule);` };
      });
    },
  };
}

/** The packages as one CommonJS module, which requires only the modules of Node itself. */
async function bundlePackages(): Promise<string> {
  const { outputFiles } = await build({
    stdin: { contents: ENTRY, resolveDir: import.meta.dirname },
    write: false,
    bundle: true,
    platform: "node",
    format: "cjs",
    target: "node20.20",
    conditions: [],
    minify: true,
    keepNames: true,
    lineLimit: 500,
    logLevel: "silent",
    plugins: [withoutApiClient()],
  });
  return outputFiles.map(({ text }) => text).join("");
}

/** The generated API client and node-fetch are most of client-node, and serve methods that kubelatch never calls. */
function withoutApiClient(): Plugin {
  return {
    name: "without-api-client",
    setup(bundle) {
      bundle.onResolve({ filter: /^(node-fetch|\.\/gen\/index\.js)$/ }, ({ path }) => ({ path, namespace: "unused" }));
      bundle.onLoad({ filter: /./, namespace: "unused" }, () => ({ contents: "module.exports = {};" }));
    },
  };
}
