import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import type { Hono } from "hono";
import { SetupError } from "../util/setup-error.ts";
import { messageOf } from "../util/text.ts";

export interface Listening {
  port: number;
  /** Resolves when the requests in progress have been answered. */
  close(): Promise<void>;
}

export async function listen(routes: Hono, host: string, port: number): Promise<Listening> {
  // Controllers share this process, and expect Node's own Request and Response.
  const server = createServer(getRequestListener(routes.fetch, { overrideGlobalObjects: false }));
  try {
    await once(server.listen(port, host), "listening");
  } catch (error) {
    const taken = (error as NodeJS.ErrnoException).code === "EADDRINUSE";
    const why = taken ? "the port is in use. Set PORT to a free one" : `${messageOf(error)}. Check LATCH_HOST and PORT`;
    throw new SetupError(`cannot listen on ${host}:${port}: ${why}`);
  }
  return {
    port: (server.address() as AddressInfo).port,
    async close() {
      const idle = setInterval(() => server.closeIdleConnections(), 50);
      await new Promise((resolve) => server.close(resolve));
      clearInterval(idle);
    },
  };
}
