import type { App } from "../../shared/define/app.ts";
import { loadApp } from "../build/load-app.ts";
import { toYaml } from "../manifests/yaml.ts";

export type MakeManifests = (app: App) => object[];

/** Prints YAML for the app in `file`, and nothing else, on stdout. Then ends the process. */
export async function printManifests(make: MakeManifests, file: string): Promise<void> {
  // What the app logs as it loads would otherwise reach kubectl as YAML.
  globalThis.console = new console.Console(process.stderr);
  const { app } = await loadApp(file);
  // The app may have left timers or sockets behind.
  process.stdout.write(toYaml(make(app)), () => process.exit(0));
}
