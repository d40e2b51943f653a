import { serve } from "@hono/node-server";
import { Hono } from "hono";

const TOKEN = "a-provider-token";

/** The outside service of the database example. Nothing in it moves on until the test says so. */
export async function startProvider(rig) {
  const databases = new Map();
  const provider = { databases, requests: [], intercept: undefined, settings: undefined };
  const app = new Hono();
  app.use(async (c, next) => {
    provider.requests.push({ method: c.req.method, at: Date.now() });
    if (c.req.header("authorization") !== `Bearer ${TOKEN}`) return c.text("who?", 401);
    await next();
    c.res = provider.intercept?.(c.req.method) ?? c.res;
  });
  const withKey = (key) => [...databases.values()].filter((each) => each.key === key);
  app.post("/databases", async (c) => {
    const [{ region }, key] = [await c.req.json(), c.req.header("idempotency-key")];
    if (region === "nowhere") return c.text("no such region", 422);
    const id = `db/${provider.requests.length}`;
    if (!key || withKey(key).length === 0) databases.set(id, { id, key, region, state: "creating" });
    return c.json(withKey(key)[0], 201);
  });
  app.get("/databases", (c) => c.json(withKey(c.req.query("key"))));
  app.on(["GET", "DELETE"], "/databases/:id", (c) => {
    const found = databases.get(c.req.param("id"));
    if (!found) return c.notFound();
    if (c.req.method === "GET") return c.json(found);
    found.state = "deleting";
    return c.body(null, 202);
  });
  await new Promise((resolve) => {
    const server = serve(
      { fetch: app.fetch, hostname: "127.0.0.1", port: 0, overrideGlobalObjects: false },
      ({ port }) => {
        provider.settings = { PROVIDER_URL: `http://127.0.0.1:${port}/`, PROVIDER_TOKEN: TOKEN };
        resolve(undefined);
      },
    );
    rig.defer(() => {
      server.close();
      server.closeAllConnections();
    });
  });
  return provider;
}
