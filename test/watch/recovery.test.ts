import { defineController, kinds } from "kubelatch";
import { expect } from "vitest";
import { installCrds } from "../../infra/local/apply.ts";
import { startControlPlane } from "../../infra/local/control-plane.ts";
import { crdOf } from "../../infra/manifests/crd.ts";
import { Api } from "../../shared/kube/api.ts";
import { connect } from "../../shared/kube/connect.ts";
import { api } from "../support/cluster.ts";
import { CRD, failFirst, test, until } from "../support/rig.ts";
import { childHas, failure, inTens, isList, mirror, names, passedAll, readiness, sizer } from "./support.ts";

test("a watch that goes silent is given up, and the edit that it hid gets its pass", async ({ rig }) => {
  const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
  await rig.start([sizer(Widget)], { proxy, LATCH_WATCH_TIMEOUT: "3s" });
  await rig.put(Widget, "w");
  await rig.status(Widget, "w", { size: 1 });
  // A watch that was being renewed just then escapes, so go on until the client's own deadline has struck.
  await until(() => {
    proxy.silenceWatches();
    expect(proxy.requests.findLast(({ isWatch }) => isWatch).time).toBeLessThan(Date.now() - 3200);
  });
  await rig.put(Widget, "w", { size: 2 });
  await rig.status(Widget, "w", { size: 2 });
  expect(proxy.requests.filter(isList("widgets"))).toHaveLength(1);
});

const GONE = {
  "410 in the stream": { status: 200, body: `${JSON.stringify({ type: "ERROR", object: failure(410, "Expired") })}\n` },
  "410 as an HTTP status": { status: 410, body: failure(410, "Expired") },
  "504 for a resourceVersion that is too large": {
    status: 504,
    body: { ...failure(504, "Timeout"), details: { causes: [{ reason: "ResourceVersionTooLarge" }] } },
  },
};
for (const [form, gone] of Object.entries(GONE)) {
  test(`after a ${form}, all that was missed is repaired, a deleted child included`, async ({ rig }) => {
    const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
    await rig.start([mirror(Widget)], { proxy });
    for (const name of ["edited", "robbed"]) await rig.put(Widget, name).then(() => childHas(rig, name, 1));
    await rig.settle();
    const expire = async (plural, change) => {
      const ours = ({ isWatch, path }) => isWatch && path.endsWith(`/${plural}`);
      const heal = proxy.use((request) => (ours(request) ? "reset" : undefined));
      proxy.cutWatches();
      await change();
      const answered = failFirst(proxy, ours, gone);
      heal();
      await until(() => expect(answered()).toBe(1));
    };

    // One kind at a time, or the list of Widgets would hide a fault in that of children.
    await expire("configmaps", () => rig.delete(kinds.ConfigMap, "robbed"));
    await childHas(rig, "robbed", 1);
    await rig.settle();
    await expire("widgets", () => Promise.all([rig.put(Widget, "new"), rig.put(Widget, "edited", { size: 2 })]));
    await Promise.all([childHas(rig, "new", 1), childHas(rig, "edited", 2)]);
    expect(proxy.requests.filter(isList("configmaps"))).toHaveLength(2);
    expect(proxy.requests.filter(isList("widgets"))).toHaveLength(3);
  });
}

test("a failed list is never taken for an empty one, and Retry-After is honoured", async ({ rig }) => {
  const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
  await inTens(names(10), (name) => rig.put(Widget, name));
  const faults = ["reset", { status: 500 }, { status: 429, headers: { "retry-after": "2" } }];
  const lists = () => proxy.requests.filter(isList("widgets"));
  const heal = proxy.use((request) => (isList("widgets")(request) ? (faults.shift() ?? { status: 500 }) : undefined));
  const host = await rig.start([sizer(Widget)], { proxy, ready: false });
  await until(() => expect(lists().length).toBeGreaterThan(3));
  expect(lists()[3].time - lists()[2].time).toBeGreaterThanOrEqual(2000);
  await readiness(host, `widgets.${Widget.group}`);
  expect(proxy.requests.filter(({ isWatch }) => isWatch)).toEqual([]);
  heal();
  for (const name of names(10)) await rig.status(Widget, name, { size: 1 });
  await readiness(host);
});

test("a continue token that expires starts the list again, and no object is left out", async ({ rig }) => {
  const proxy = await rig.proxy();
  const all = names(510);
  await inTens(all, (name) => api.create(kinds.ConfigMap, rig.namespace, { metadata: { name } }));
  failFirst(proxy, ({ query }) => query.continue, GONE["410 as an HTTP status"]);
  const reader = defineController({ name: "reader", for: kinds.ConfigMap, reconcile() {} });
  await rig.start([reader], { proxy, LATCH_NAMESPACES: rig.namespace });
  await passedAll(rig, all);
  const ofMetadata = proxy.requests.filter(({ headers }) => headers.accept.includes("PartialObjectMetadata"));
  const pages = ofMetadata.filter(isList("configmaps")).map(({ query, status }) => [!!query.continue, status]);
  expect(pages.join(" ")).toBe("false,200 true,410 false,200 true,200");
});

test("a kind that is installed late, or again, is named meanwhile and holds up no other", async ({ rig }) => {
  const [Widget, Gadget] = [await rig.widget(), rig.define({ kind: "Gadget" })];
  const host = await rig.start([sizer(Widget), sizer(Gadget, "gadget")], { ready: false });
  const warnings = () => rig.logs.filter(({ msg }) => msg.includes("does not serve Gadget"));
  for (const size of [1, 2]) {
    await readiness(host, "does not serve Gadget");
    expect(warnings()).toHaveLength(size);
    expect((await host.get("/healthz")).status).toBe(200);
    await rig.put(Widget, "w", { size });
    await rig.status(Widget, "w", { size });

    await rig.install(Gadget);
    await rig.put(Gadget, "g", { size });
    await rig.status(Gadget, "g", { size });
    await readiness(host);
    await api.delete(CRD, crdOf(Gadget).metadata);
    await until(async () => expect(await api.get(CRD, crdOf(Gadget).metadata)).toBeUndefined());
  }
});

test("an owned kind that is missing is named, and its children are watched once it is there", async ({ rig }) => {
  const [Widget, Gadget] = [await rig.widget(), rig.define({ kind: "Gadget" })];
  const owner = defineController({
    name: "owner",
    for: Widget,
    owns: [Gadget],
    async reconcile({ metadata: { name }, spec }, ctx) {
      if (spec.size > 0) await ctx.apply(Gadget, { metadata: { name }, spec });
    },
  });
  const host = await rig.start([owner], { ready: false });
  await readiness(host, "does not serve Gadget");
  await Promise.all([rig.put(Widget, "childless", { size: 0 }), rig.put(Widget, "w")]);
  await rig.condition(Widget, "childless");
  await rig.condition(Widget, "w", { status: "False" });

  await rig.install(Gadget);
  await Promise.all([readiness(host), rig.condition(Widget, "w")]);
  await rig.settle();
  await rig.delete(Gadget, "w");
  await until(async () => expect(await rig.get(Gadget, "w")).toBeDefined());
});

test("watching goes on after the API server restarts", async ({ rig }) => {
  const plane = await startControlPlane({ controllerManager: false });
  rig.defer(() => plane.stop());
  const own = new Api(await connect({ kubeconfig: plane.kubeconfig }));
  rig.defer(() => own.transport.close());
  const Widget = rig.define();
  await installCrds(own, [crdOf(Widget)]);
  const at = { namespace: "default", name: "w" };
  const put = (size) => until(() => own.apply(Widget, at, { metadata: at, spec: { size } }, "user"));
  const childIs = (size) => until(async () => expect((await own.get(kinds.ConfigMap, at))?.data).toEqual({ size }));
  const host = await rig.start([mirror(Widget)], { KUBECONFIG: plane.kubeconfig });
  await put(1);
  await childIs("1");

  await Promise.all([plane.restartApiServer(), readiness(host, `widgets.${Widget.group}`)]);
  await put(2);
  await Promise.all([childIs("2"), readiness(host)]);
  await rig.settle();
  await own.delete(kinds.ConfigMap, at);
  await childIs("2");
});
