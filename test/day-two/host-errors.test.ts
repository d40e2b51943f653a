import { expect } from "vitest";
import { post, TOKEN, urlOf } from "../http/support.ts";
import { test, until } from "../support/rig.ts";
import { failure, readiness, sizer } from "../watch/support.ts";

test("a worker whose every pass is denied is unready until its rights are back", async ({ rig }) => {
  const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy(), rig.useSqs()]);
  const [, worker] = await Promise.all([rig.watch([sizer(Widget)]), rig.work([sizer(Widget)], { proxy })]);
  const message = 'widgets is forbidden: User "worker" cannot get resource "widgets"';
  const restore = proxy.use(() => ({ status: 403, body: { ...failure(403, "Forbidden"), message } }));
  await Promise.all(["a", "b", "c"].map((name) => rig.put(Widget, name)));
  await readiness(worker, `the API server denies every pass: ${message}`);
  restore();
  await readiness(worker);
});

test("a quota that refuses every pass is the object's trouble, and leaves the worker ready", async ({ rig }) => {
  const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
  const host = await rig.start([sizer(Widget)], { proxy });
  const body = { ...failure(403, "Forbidden"), message: 'pods "a" is forbidden: exceeded quota: small' };
  proxy.use(({ method }) => (method === "PATCH" ? { status: 403, body } : undefined));
  await Promise.all(["a", "b", "c"].map((name) => rig.put(Widget, name)));
  await until(() => expect(rig.passes.length).toBeGreaterThan(3));
  expect((await host.get("/readyz")).status).toBe(200);
});

test.for([
  [429, false],
  [403, true],
])("a %i on the checkpoint advises checking RBAC: %s", async ([status, advised], { rig }) => {
  const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy(), rig.useSqs()]);
  const refusal = { status, body: "no", headers: { "retry-after": "0" } };
  proxy.use(({ method, path }) => (method === "PATCH" && path.endsWith("-checkpoint") ? refusal : undefined));
  await rig.watch([sizer(Widget)], { proxy });
  const warning = await until(() => {
    const found = rig.logs.find(({ msg }) => msg.startsWith("cannot save the checkpoint"));
    expect(found).toBeDefined();
    return found;
  });
  expect(warning.msg.includes("RBAC")).toBe(advised);
});

test.for([
  ["one long value", `a=${"b".repeat(15_000)}`],
  ["many requirements", Array.from({ length: 2500 }, (_, index) => `k${index}`).join()],
  ["text that escaping triples", "(".repeat(15_000)],
])("a resync's selector of %s is refused briefly as the caller's fault", async ([, selector], { rig }) => {
  const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
  const host = await rig.start([sizer(Widget)], { LATCH_TOKEN: TOKEN, proxy });
  const { status, error } = await post(`${urlOf(host)}/resync`, { selector });
  expect([status, error.slice(0, 13)]).toEqual([400, "bad selector:"]);
  expect(error.length).toBeLessThan(600);
});
