import { Hono } from "hono";
import { unavailable } from "./guards.ts";

export interface Health {
  problems(): string[];
  metrics(): Promise<string>;
  stopping(): boolean;
}

/** `/healthz` says that the process lives, and `/readyz` that it has no `problems`, or else what they are. */
export function healthRoutes({ problems, metrics, stopping }: Health): Hono {
  return new Hono()
    .get("/healthz", (c) => c.text("ok\n"))
    .get("/metrics", async (c) => c.text(await metrics(), 200, { "content-type": "text/plain; version=0.0.4" }))
    .get("/readyz", (c) => {
      const found = problems();
      return found.length === 0 ? c.text("ok\n") : c.text(`${found.join("\n")}\n`, 503);
    })
    .post("*", (_c, next) => {
      if (stopping()) throw unavailable("this host is stopping");
      return next();
    });
}
