import { defineController, kinds } from "kubelatch";
import { expect } from "vitest";
import * as z from "zod";
import { api } from "../support/cluster.ts";
import { holdFirst, test, until } from "../support/rig.ts";

const FOREIGN = "other.example/hold";
const isFinalizerWrite = ({ method, body }) => method === "PATCH" && body.includes("/metadata/finalizers");
const cleaning = (Widget, finalize, options) =>
  defineController({
    name: "widget",
    for: Widget,
    reconcile: () => ({ status: { note: "id-1" } }),
    finalize,
    ...options,
  });
const gone = (rig, kind, name) => until(async () => expect(await rig.get(kind, name)).toBeUndefined());
const setFinalizers = (rig, kind, finalizers) => api.patch(kind, rig.at("w"), { metadata: { finalizers } });

test("the finalizer is there before the first pass, and a slow or failing cleanup holds the object", async ({
  rig,
}) => {
  const Widget = await rig.widget();
  const ours = `kubelatch.dev/${rig.app}.widget`;
  let step = () => ({ pending: { reason: "Draining", message: "3 left" }, requeueAfter: 100 });
  const first = [];
  const reconcile = async (_widget, ctx) => void first.push((await ctx.get(Widget, "w")).metadata.finalizers);
  await rig.start([cleaning(Widget, () => step(), { reconcile })]);
  await rig.put(Widget, "w");
  await rig.condition(Widget, "w");
  expect(first[0]).toEqual([ours]);

  await rig.delete(Widget, "w");
  await rig.condition(Widget, "w", { status: "False", reason: "Draining", message: "3 left" });
  step = () => ({ requeueAfter: 100 });
  await rig.condition(Widget, "w", { reason: "Finalizing" });
  step = () => Promise.reject(new Error("the bucket is locked"));
  const held = await rig.condition(Widget, "w", { reason: "Retrying", message: "the bucket is locked" });
  expect(held.metadata.finalizers).toEqual([ours]);
  step = () => {};
  await gone(rig, Widget, "w");
});

test("an object with an invalid spec is cleaned up from its status, even if deleted while nothing ran", async ({
  rig,
}) => {
  const Widget = await rig.widget();
  const seen = [];
  const controller = cleaning(Widget, ({ spec }, ctx) => void seen.push([spec, ctx.status.note]));
  const host = await rig.start([controller]);
  await rig.put(Widget, "w");
  await rig.condition(Widget, "w");
  await rig.put(Widget, "w", { size: -1 });
  await host.stop();
  await rig.delete(Widget, "w");
  await rig.start([controller]);
  await gone(rig, Widget, "w");
  expect(seen).toEqual([[undefined, "id-1"]]);
});

test("only our finalizer is touched while another controller adds and removes its own", async ({ rig }) => {
  const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
  const ours = `kubelatch.dev/${rig.app}.widget`;
  let cleanups = 0;
  const adding = holdFirst(proxy, isFinalizerWrite);
  await rig.start([cleaning(Widget, () => void cleanups++)], { proxy });
  await rig.put(Widget, "w");
  await adding.reached;
  await setFinalizers(rig, Widget, [FOREIGN]);
  adding.release();
  expect((await rig.condition(Widget, "w")).metadata.finalizers).toEqual([FOREIGN, ours]);

  const removing = holdFirst(proxy, isFinalizerWrite);
  await rig.put(Widget, "w", {}, { finalizers: ["other.example/last"] });
  await rig.delete(Widget, "w");
  await removing.reached;
  expect(cleanups).toBe(1);
  await setFinalizers(rig, Widget, [ours, "other.example/last"]);
  removing.release();
  await until(async () => expect((await rig.get(Widget, "w")).metadata.finalizers).toEqual(["other.example/last"]));
  await setFinalizers(rig, Widget, []);
  await gone(rig, Widget, "w");
  expect([cleanups, rig.errors()]).toEqual([1, []]);
});

for (const recreated of [false, true]) {
  test(`a held finalizer write misses an object that was ${recreated ? "recreated" : "deleted"}`, async ({ rig }) => {
    const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
    const write = holdFirst(proxy, isFinalizerWrite);
    await rig.start([cleaning(Widget, () => {}, { ignore: ({ spec }) => spec.size === 2 })], { proxy });
    await rig.put(Widget, "w");
    await write.reached;
    await rig.delete(Widget, "w");
    const successor = recreated ? await rig.put(Widget, "w", { size: 2 }) : undefined;
    write.release();
    await rig.settle();
    expect(await rig.get(Widget, "w")).toEqual(successor);
    expect(rig.errors()).toEqual([]);
  });
}

test("an object that leaves the selector is finalized, even unseen, and others are never looked at", async ({
  rig,
}) => {
  const Widget = await rig.widget();
  const cleaned = [];
  const controller = cleaning(Widget, ({ metadata }) => void cleaned.push(metadata.name), {
    selector: { ours: "yes" },
  });
  const host = await rig.start([controller]);
  await rig.put(Widget, "theirs", {}, { labels: { ours: "no" } });
  for (const name of ["seen", "unseen"]) {
    await rig.put(Widget, name, {}, { labels: { ours: "yes" } });
    await rig.condition(Widget, name);
  }
  const released = (name) =>
    until(async () => {
      const { metadata, status } = await rig.get(Widget, name);
      expect([metadata.finalizers, status]).toEqual([undefined, { observedGeneration: -1 }]);
    });
  await rig.put(Widget, "seen");
  await released("seen");
  await host.stop();
  await rig.put(Widget, "unseen");
  await rig.start([controller]);
  await released("unseen");
  expect(cleaned).toEqual(["seen", "unseen"]);
  expect(rig.passes.filter(({ key }) => key.name === "theirs")).toEqual([]);
});

test("a child in another namespace is watched, and cleaned up by the finalizer", async ({ rig }) => {
  const Widget = await rig.widget();
  const away = { namespace: "default", name: rig.app };
  const options = { ownerReference: false };
  await rig.start([
    cleaning(Widget, async (_widget, ctx) => void (await ctx.sync(kinds.ConfigMap, [], options)), {
      owns: [kinds.ConfigMap],
      reconcile: async (_widget, ctx) => void (await ctx.apply(kinds.ConfigMap, { metadata: away }, options)),
    }),
  ]);
  await rig.put(Widget, "w");
  await rig.condition(Widget, "w");
  await rig.settle();
  await api.delete(kinds.ConfigMap, away);
  await until(async () => expect((await api.get(kinds.ConfigMap, away)).metadata.ownerReferences).toBeUndefined());
  await rig.delete(Widget, "w");
  await gone(rig, Widget, "w");
  expect(await api.get(kinds.ConfigMap, away)).toBeUndefined();
});

test("a namespace goes away though cleanup tries to create in it", async ({ rig }) => {
  const Widget = await rig.widget();
  const cleaned = new Set();
  const finalize = async ({ metadata: { name } }, ctx) => {
    ctx.event({ reason: "CleaningUp", message: name });
    if (name === "records") await ctx.apply(kinds.ConfigMap, { metadata: { name } });
    cleaned.add(name);
    if (name === "records") return;
    await ctx.ensure(kinds.ConfigMap, { metadata: { name } });
    return { pending: { reason: "Waiting", message: "for what it made" } };
  };
  await rig.start([cleaning(Widget, finalize, { owns: [kinds.ConfigMap] })]);
  for (const name of ["records", "waits"]) {
    await rig.put(Widget, name);
    await rig.condition(Widget, name);
  }
  await api.delete(kinds.Namespace, { name: rig.namespace });
  await until(async () => expect(await api.get(kinds.Namespace, { name: rig.namespace })).toBeUndefined(), 100_000);
  expect(cleaned).toEqual(new Set(["records", "waits"]));
  expect(rig.errors()).toEqual([]);
});

test("a spec on which the schema throws is invalid, and can still be deleted", async ({ rig }) => {
  const Widget = await rig.widget({ spec: z.object({ url: z.string().refine((text) => new URL(text).host !== "") }) });
  await rig.start([cleaning(Widget, () => {})]);
  await rig.put(Widget, "w", { url: "https://example.com" });
  await rig.condition(Widget, "w");
  await rig.put(Widget, "w", { url: "nope" });
  await rig.condition(Widget, "w", { reason: "InvalidSpec", message: "spec: Invalid URL" });
  await rig.delete(Widget, "w");
  await gone(rig, Widget, "w");
});
