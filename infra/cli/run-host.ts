import type { App } from "../../shared/define/app.ts";
import { type Host, type HostOptions, runProcess } from "../../shared/hosts/process.ts";
import { loadApp } from "../build/load-app.ts";

export type StartHost = (options: HostOptions & { app: App; build: string }) => Promise<Host>;

/** Runs the app in `file` on a host until the process is told to stop. */
export async function runHost(start: StartHost, file: string): Promise<void> {
  const { app, build } = await loadApp(file);
  await runProcess((base) => start({ ...base, app, build }));
}
