import { Hono } from "hono";
import { requireToken, unavailable } from "../http/guards.ts";
import { leaseUntil } from "../queue/lease.ts";
import { Tasks } from "../util/tasks.ts";
import { readEvent } from "./cloud-event.ts";
import type { Executor, Worker } from "./worker.ts";

export interface FunctionOptions {
  app: string;
  execute: Executor;
  token: string | undefined;
  /** Milliseconds that a controller may take. */
  timeout: number;
}

/** The far end of the HTTP executor: one request, one pass. Its caller holds the key, and acts on the outcome. */
export function createFunction({ app, execute, token, timeout }: FunctionOptions): Worker & { routes: Hono } {
  const passes = new Tasks();
  const routes = new Hono().post("/", requireToken(token), async (c) => {
    const callerGone = c.req.raw.signal;
    const { message, deadline, sentAt = deadline } = await readEvent(app, c);
    // A pass that a cold start had left short of time would be reported as the controller's failure.
    const needed = Math.min(timeout, (deadline - sentAt) * 0.75);
    if (deadline - Date.now() <= Math.max(needed, 0)) {
      throw unavailable("too little time is left before the deadline. If this lasts, compare the hosts' clocks");
    }

    const ended = new AbortController();
    const end = (): void => ended.abort("ended");
    if (callerGone.aborted) end();
    callerGone.addEventListener("abort", end);
    const pass = execute(message, leaseUntil(deadline, ended.signal));
    passes.add(pass.then(end, end));
    const { details: _details, ...outcome } = await pass;
    return c.json(outcome);
  });
  return {
    routes,
    problems: () => (token ? [] : ["LATCH_TOKEN is not set, so every request is refused"]),
    // Closing the server does not wait for a pass whose caller has gone.
    stop: () => passes.finished(),
  };
}
