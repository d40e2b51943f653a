import { Hono } from "hono";
import { proxy } from "hono/proxy";
import type { Settings } from "../../shared/hosts/settings.ts";
import { type Listening, listen } from "../../shared/http/listen.ts";
import { pause } from "../../shared/util/alarm.ts";

/** How long a request waits for a host. */
const HOST_WAIT_TIMEOUT = 10_000;

/** Holds `PORT` for the whole run, and passes each request to whichever host is running. During a reload it waits. */
export function startProxy({ LATCH_HOST, PORT }: Settings, target: { port: number | undefined }): Promise<Listening> {
  const routes = new Hono().all("*", async (c) => {
    const deadline = Date.now() + HOST_WAIT_TIMEOUT;
    while (!target.port && Date.now() < deadline) await pause(20);
    const { pathname, search } = new URL(c.req.url);
    const url = `http://127.0.0.1:${target.port}${pathname}${search}`;
    const reply = target.port && (await proxy(url, { raw: c.req.raw }).catch(() => undefined));
    return reply || c.json({ error: "the app is not running" }, 503);
  });
  return listen(routes, LATCH_HOST, PORT);
}
