import type { App } from "../../shared/define/app.ts";
import { type Host, type HostOptions, runProcess } from "../../shared/hosts/process.ts";
import { loadApp } from "../build/load-app.ts";

export type StartHost = (options: HostOptions & { app: App; build: string }) => Promise<Host>;

/** Runs the app in `file` on a host until the process is told to stop. */
export async function runHost(load: () => Promise<StartHost>, file: string): Promise<void> {
  await runProcess(async (base) => {
    const { app, build } = await loadApp(file);
    const start = await load();
    return start({ ...base, app, build });
  });
}
