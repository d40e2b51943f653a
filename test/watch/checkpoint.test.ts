import { defineController, kinds } from "kubelatch";
import { expect } from "vitest";
import { api } from "../support/cluster.ts";
import { test, until } from "../support/rig.ts";
import { childHas, inTens, isList, mirror, names, passedAll, readiness, sizer, sqsOutage } from "./support.ts";

const stored = async (rig) => (await rig.get(kinds.ConfigMap, `${rig.app}-checkpoint`))?.data ?? {};
const store = (rig, data) => {
  const name = `${rig.app}-checkpoint`;
  return api.apply(kinds.ConfigMap, rig.at(name), { metadata: { name }, data }, "user");
};
const positionOf = async (rig, Widget) =>
  Number(JSON.parse(Object.values(await stored(rig))[0]).positions[`for sizer widgets.${Widget.group}`]);

/** Under the same names. A checkpoint takes 2 s to appear, so by then their creation time is another second. */
async function recreateQueues(rig) {
  await rig.sqs.deleteQueues(rig.env);
  await rig.sqs.createQueues(rig.app);
}

/** Settles `all` on SQS, and stops the watcher once it has stored how far it got. */
async function settleAndStop(rig, Widget, controllers, all) {
  await rig.useSqs();
  await inTens(all, (name) => rig.put(Widget, name));
  const [watcher] = await Promise.all([rig.watch(controllers), rig.work(controllers)]);
  await passedAll(rig, all);
  await rig.settle(2500);
  await until(async () => expect(Object.keys(await stored(rig))).toHaveLength(1));
  await watcher.stop();
  return rig.passes.length;
}

test("a watcher restarted after one change among 100 settled objects causes at most 10 passes", async ({ rig }) => {
  const Widget = await rig.widget();
  const before = await settleAndStop(rig, Widget, [mirror(Widget)], names(100));
  await rig.put(Widget, "w7", { size: 2 });
  await rig.watch([mirror(Widget)]);
  await rig.status(Widget, "w7", { size: 2 });
  await rig.settle();
  expect(rig.passes.length - before).toBeLessThanOrEqual(10);
});

test("a child deleted or re-owned while the watcher was down wakes the owner that lost it", async ({ rig }) => {
  const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
  await settleAndStop(rig, Widget, [mirror(Widget)], names(3));
  await rig.delete(kinds.ConfigMap, "w0");
  const watcher = await rig.watch([mirror(Widget)], { proxy });
  await childHas(rig, "w0", 1);
  await rig.settle();
  await watcher.stop();

  const before = rig.passes.length;
  const { ownerReferences } = (await rig.get(kinds.ConfigMap, "w2")).metadata;
  await api.patch(kinds.ConfigMap, rig.at("w1"), { metadata: { ownerReferences } });
  await rig.watch([mirror(Widget)], { proxy });
  await passedAll(rig, ["w1", "w2"], before);
  expect(proxy.requests.filter(isList("configmaps"))).toEqual([]);
});

test("a checkpoint that is damaged, newer, or copied from another cluster means a full list", async ({ rig }) => {
  const Widget = await rig.widget();
  await settleAndStop(rig, Widget, [sizer(Widget)], names(2));
  const [[key, text]] = Object.entries(await stored(rig));
  const at = (position) => text.replace(/"\d+"/, JSON.stringify(position));
  for (const bad of [text.slice(0, -9), "null", text.replace(":1,", ":2,"), at("soon"), at("9000000000000")]) {
    expect(bad).not.toBe(text);
    await store(rig, { [key]: bad });
    const before = rig.passes.length;
    const watcher = await rig.watch([sizer(Widget)]);
    await passedAll(rig, names(2), before);
    await until(async () => expect((await stored(rig))[key]).not.toBe(bad));
    await watcher.stop();
  }
});

test.for([
  ["is pointed at another queue", async (rig) => Object.assign(rig.env, await rig.sqs.createQueues("another"))],
  ["finds its queue created anew", recreateQueues],
])("a restarted watcher that %s wakes everything", async ([, replaceQueues], { rig }) => {
  const [Widget] = await Promise.all([rig.widget(), rig.useSqs()]);
  const watcher = await rig.watch([sizer(Widget)]);
  const { metadata } = await rig.put(Widget, "w");
  await until(async () => expect(await positionOf(rig, Widget)).toBeGreaterThanOrEqual(+metadata.resourceVersion));
  await watcher.stop();
  await replaceQueues(rig);
  await Promise.all([rig.watch([sizer(Widget)]), rig.work([sizer(Widget)])]);
  await rig.status(Widget, "w", { size: 1 });
});

test("a running watcher whose queue is created anew wakes everything", async ({ rig }) => {
  const [Widget] = await Promise.all([rig.widget(), rig.useSqs()]);
  await rig.watch([sizer(Widget)]);
  const { metadata } = await rig.put(Widget, "w");
  await until(async () => expect(await positionOf(rig, Widget)).toBeGreaterThanOrEqual(+metadata.resourceVersion));
  await recreateQueues(rig);
  await rig.work([sizer(Widget)]);
  await rig.status(Widget, "w", { size: 1 });
});

// Clusters hold checkpoints like this one. Add a fixture for a new format, and leave this one as it is.
test("a checkpoint of version 1 is resumed from", async ({ rig }) => {
  const [Widget, proxy] = await Promise.all([
    rig.widget({ group: "v1.checkpoint.example" }),
    rig.proxy(),
    rig.useSqs(),
  ]);
  const widgets = (await rig.put(Widget, "before")).metadata.resourceVersion;
  const maps = (await store(rig, {})).metadata.resourceVersion;
  await store(rig, {
    edf176dc8ca0de76: `{"version":1,"build":"test","resyncedAt":${Date.now()},"positions":{"for mirror widgets.v1.checkpoint.example":"${widgets}","owns configmaps":"${maps}"}}`,
  });
  await rig.put(Widget, "after");
  await Promise.all([rig.watch([mirror(Widget)], { proxy }), rig.work([mirror(Widget)])]);
  await rig.status(Widget, "after", { size: 1 });
  expect(proxy.requests.filter((request) => isList("widgets")(request) || isList("configmaps")(request))).toEqual([]);
  expect((await rig.get(Widget, "before")).status?.size).toBeUndefined();
});

test("the checkpoint never passes a wake-up that is unsent", async ({ rig }) => {
  const Widget = await rig.widget();
  await settleAndStop(rig, Widget, [sizer(Widget)], ["w"]);
  const outage = await sqsOutage(rig);
  const watcher = await rig.watch([sizer(Widget)], outage.route);
  outage.begin();
  const edited = await rig.put(Widget, "w", { size: 2 });
  await readiness(watcher, "cannot send to the queue");
  // Stopping is the last chance to save.
  await watcher.stop();
  expect(await positionOf(rig, Widget)).toBeLessThan(Number(edited.metadata.resourceVersion));
  await rig.watch([sizer(Widget)]);
  await rig.status(Widget, "w", { size: 2 });
});

test("a watcher of ConfigMaps does not chase its own checkpoint", async ({ rig }) => {
  const [proxy] = await Promise.all([rig.proxy(), rig.useSqs()]);
  const reader = defineController({ name: "reader", for: kinds.ConfigMap, reconcile() {} });
  // The server sends a bookmark each minute, which moves the position.
  const options = { proxy, LATCH_NAMESPACES: rig.namespace, LATCH_WATCH_TIMEOUT: "1h" };
  await Promise.all([rig.watch([reader], options), rig.work([reader])]);
  const { metadata } = await api.create(kinds.ConfigMap, rig.namespace, { metadata: { name: "mine" } });
  await passedAll(rig, ["mine"]);
  await until(async () => {
    const [position] = Object.values(JSON.parse(Object.values(await stored(rig))[0]).positions);
    expect(Number(position)).toBeGreaterThanOrEqual(Number(metadata.resourceVersion));
  });
  const saves = () => proxy.requests.filter(({ method }) => method === "PATCH").length;
  const before = saves();
  await rig.expectQuiet(proxy, 7000);
  expect(saves() - before).toBeLessThanOrEqual(1);
  expect(rig.passes.filter(({ key }) => key.name.endsWith("-checkpoint"))).toEqual([]);
});
