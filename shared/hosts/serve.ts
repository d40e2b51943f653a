import { Hono } from "hono";
import { refusal, requireToken } from "../http/guards.ts";
import { flushOnStop } from "../observe/tracer.ts";
import type { Lease } from "../reconcile/common/outcome.ts";
import { setAlarm } from "../util/alarm.ts";
import { readEvent } from "../worker/cloud-event.ts";
import { type AppOptions, assemble, type Part } from "./assembly.ts";
import { localPasses } from "./local-passes.ts";
import type { Host } from "./process.ts";

/** The stateless function: one request, one pass. Its caller holds the key, and acts on the outcome. */
export function startServe(options: AppOptions): Promise<Host> {
  return assemble(options, async (shared) => {
    const { LATCH_TOKEN: token, LATCH_TIMEOUT: timeout } = shared.settings;
    const { plan, execute } = localPasses(options, shared);
    const passes = new Set<Promise<unknown>>();
    const routes = new Hono().post("/", requireToken(token), async (c) => {
      const callerGone = c.req.raw.signal;
      const { message, deadline, sentAt = deadline } = await readEvent(plan.app, c);
      // A pass that a cold start had left short of time would be reported as the controller's failure.
      if (deadline - Date.now() <= Math.max(Math.min(timeout, (deadline - sentAt) * 0.75), 0)) {
        throw refusal(503, "too little time is left before the deadline. If this lasts, compare the hosts' clocks");
      }
      const lease = leaseUntil(deadline, callerGone);
      const pass = execute(message, lease).finally(() => {
        lease.end();
        passes.delete(pass);
      });
      passes.add(pass);
      const { details: _details, ...outcome } = await pass;
      return c.json(outcome);
    });
    const worker: Part = {
      problems: () => (token ? [] : ["LATCH_TOKEN is not set, so every request is refused"]),
      // Closing the server does not wait for a pass whose caller has gone.
      stop: async () => void (await Promise.all(passes)),
    };
    return { ...plan, routes, start: () => [worker] };
  }).then(flushOnStop);
}

function leaseUntil(deadline: number, callerGone: AbortSignal): Lease & { end(): void } {
  const lost = new AbortController();
  const lose = (): void => lost.abort();
  if (callerGone.aborted) lose();
  callerGone.addEventListener("abort", lose);
  const end = setAlarm(deadline, lose);
  return { deadline, end, signal: lost.signal, held: () => !lost.signal.aborted && Date.now() < deadline };
}
