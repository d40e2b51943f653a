import { defineController, kinds } from "kubelatch";
import { expect } from "vitest";
import { api, createNamespace } from "../support/cluster.ts";
import { test, until } from "../support/rig.ts";

const { ConfigMap } = kinds;
const controller = (Widget, reconcile, options) =>
  defineController({ name: "widget", for: Widget, owns: [ConfigMap], reconcile, ...options });

test("a user's copy of a child, and another operator's child of the same owner, are left alone", async ({ rig }) => {
  const Widget = await rig.widget();
  const reconcile = async ({ spec }, ctx) => {
    await ctx.sync(ConfigMap, [{ metadata: { name: spec.size === 1 ? "c" : "theirs" }, data: { ours: "yes" } }]);
  };
  await rig.start([controller(Widget, reconcile, { takeOver: ["old"] })]);
  await rig.put(Widget, "w");
  await rig.condition(Widget, "w");
  const { labels, ownerReferences } = (await rig.get(ConfigMap, "c")).metadata;
  const strangers = await Promise.all(
    [
      { name: "copy", labels },
      { name: "theirs", ownerReferences },
      { name: "theirs-too", ownerReferences },
    ].map((metadata) => api.create(ConfigMap, rig.namespace, { metadata }, "other")),
  );
  await rig.put(Widget, "w", { size: 2 });
  await rig.condition(Widget, "w", { message: expect.stringContaining("belongs to another controller") });
  expect(await api.list(ConfigMap, { namespace: rig.namespace })).toEqual(strangers);
});

test("a child whose label is stripped is still ours", async ({ rig }) => {
  const Widget = await rig.widget();
  await rig.start([
    controller(Widget, async (_widget, ctx) => void (await ctx.apply(ConfigMap, { metadata: { name: "c" } }))),
  ]);
  await rig.put(Widget, "w");
  await rig.condition(Widget, "w");
  await api.patch(ConfigMap, rig.at("c"), { metadata: { labels: null } }, "vandal");
  await until(async () => expect((await rig.get(ConfigMap, "c")).metadata.labels).toBeDefined());
});

test("labelling a primary that is also our child keeps what its parent applied", async ({ rig }) => {
  const Widget = await rig.widget();
  const reconcile = async ({ metadata, spec }, ctx) => {
    if (metadata.name === "parent") await ctx.apply(Widget, { metadata: { name: "child" }, spec: { size: 7 } });
    else await ctx.applyMetadata({ labels: { size: `${spec.size}` } });
  };
  await rig.start([controller(Widget, reconcile, { owns: [Widget] })]);
  await rig.put(Widget, "parent");
  expect(await rig.condition(Widget, "child")).toMatchObject({
    spec: { size: 7 },
    metadata: { generation: 1, labels: { size: "7" }, ownerReferences: [{ name: "parent" }] },
  });
});

test("applying a child as it was read settles", async ({ rig }) => {
  const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
  const reconcile = async (_widget, ctx) => {
    const live = await ctx.get(ConfigMap, "c");
    await ctx.apply(ConfigMap, { metadata: { name: "c" }, ...live, data: { a: "b" } }, { ifUnchanged: live });
  };
  await rig.start([controller(Widget, reconcile)], { proxy });
  await rig.put(Widget, "w");
  await until(() => expect(rig.passes.length).toBeGreaterThan(1));
  expect(proxy.requests.filter(({ method, path }) => method === "PATCH" && path.endsWith("/c"))).toHaveLength(1);
});

test("a child that fails holds up pruning only in its own namespace", async ({ rig }) => {
  const [Widget, other] = await Promise.all([rig.widget({ scope: "Cluster" }), createNamespace()]);
  const at = (namespace, name) => ({ metadata: { namespace, name } });
  const [old, revoked] = [at(rig.namespace, "old"), at(other, "revoked")];
  const wanted = [[old, revoked], [at(rig.namespace, "ILLEGAL"), at("default", rig.app)], [at("default", rig.app)]];
  const reconcile = async ({ spec }, ctx) => void (await ctx.sync(ConfigMap, wanted[spec.size - 1]));
  await rig.start([controller(Widget, reconcile)], { LATCH_NAMESPACES: `${rig.namespace},${other}` });
  await rig.put(Widget, "w");
  await rig.condition(Widget, "w");
  await rig.put(Widget, "w", { size: 2 });
  await rig.condition(Widget, "w", { status: "False" });
  expect(await api.get(ConfigMap, revoked.metadata)).toBeUndefined();
  expect(await api.get(ConfigMap, old.metadata)).toBeDefined();

  await rig.put(Widget, "w", { size: 3 });
  await rig.condition(Widget, "w", { observedGeneration: 3, message: expect.stringContaining("LATCH_NAMESPACES") });
  expect(await api.get(ConfigMap, old.metadata)).toBeUndefined();
  expect(await api.get(ConfigMap, wanted[2][0].metadata)).toBeUndefined();
});
