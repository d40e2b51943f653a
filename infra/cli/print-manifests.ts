import type { App } from "../../shared/define/app.ts";
import { loadApp } from "../build/load-app.ts";
import type { ManifestFlags } from "../manifests/target.ts";
import { toYaml } from "../manifests/yaml.ts";

/** Gives objects to print as YAML, or text to print as it is. */
export type MakeManifests = (app: App, flags: ManifestFlags) => object[] | string;

/** Prints what `make` gives for the app in `file`, and nothing else, on stdout. Then ends the process. */
export async function printManifests(make: MakeManifests, file: string, flags: ManifestFlags): Promise<void> {
  // What the app logs as it loads would otherwise reach kubectl as YAML.
  globalThis.console = new console.Console(process.stderr);
  const { app } = await loadApp(file);
  const made = make(app, flags);
  // The app may have left timers or sockets behind.
  process.stdout.write(typeof made === "string" ? made : toYaml(made), () => process.exit(0));
}
