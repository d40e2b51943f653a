import { createFunction } from "../worker/function-server.ts";
import { startHost } from "./host.ts";
import { type AppOptions, localExecutor } from "./local-passes.ts";
import type { Host } from "./process.ts";

/** The stateless function, which runs a pass for each request from a watcher. */
export function startServe(options: AppOptions): Promise<Host> {
  return startHost(options, async (context) => {
    const { LATCH_TOKEN: token, LATCH_TIMEOUT: timeout } = context.settings;
    const app = options.app.name;
    const served = createFunction({ app, execute: localExecutor(options, context), token, timeout });
    return { app, build: options.build, routes: served.routes, start: () => [served] };
  });
}
