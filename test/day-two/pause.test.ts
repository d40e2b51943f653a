import { kinds } from "kubelatch";
import { expect, test } from "vitest";
import { testNamespace } from "../support/cluster.ts";
import { appOf, controllerOf, installKinds, readyOf, Widget, withWidget } from "./values-support.ts";

installKinds();

const setPaused = (ns, value, kind = Widget) =>
  ns.patch(kind, "a", { metadata: { annotations: { "kubelatch.dev/paused": value } } });

test("a paused object runs no pass, says so once, and keeps its earlier status", async () => {
  const seen = [];
  const ns = await withWidget({
    reconcile({ spec }) {
      seen.push(spec.count);
      return { status: { id: "made" }, conditions: [{ type: "Made", status: true, reason: "Made" }] };
    },
  });
  await ns.pass("main", "a");
  await setPaused(ns, "true");
  expect((await ns.pass("main", "a")).writes).toEqual(["PATCH widgets/a/status"]);
  expect(await readyOf(ns)).toMatchObject({ status: "False", reason: "Paused" });

  await ns.patch(Widget, "a", { spec: { count: 2 } });
  await ns.pass("main", "a");
  await ns.waitFor(Widget, "a", { type: "Ready", status: "False", reason: "Paused" });
  expect((await ns.pass("main", "a")).writes).toEqual([]);
  const { status } = await ns.get(Widget, "a");
  expect(status).toMatchObject({ id: "made", observedGeneration: 1 });
  expect(status.conditions).toContainEqual(expect.objectContaining({ type: "Made", status: "True" }));
  expect(seen).toEqual([undefined]);

  await setPaused(ns, "false");
  await ns.pass("main", "a");
  expect(seen).toEqual([undefined, 2]);
  expect(await readyOf(ns)).toMatchObject({ status: "True", observedGeneration: 2 });
});

test("a paused object that is deleted keeps its finalizer until it is resumed", async () => {
  let finalized = 0;
  const ns = await withWidget({ finalize: () => void finalized++ });
  await ns.pass("main", "a");
  await setPaused(ns, "true");
  await ns.delete(Widget, "a");
  await ns.settle();
  expect(finalized).toBe(0);
  expect((await ns.get(Widget, "a")).metadata.finalizers).toEqual(["kubelatch.dev/values.main"]);
  expect(await readyOf(ns)).toMatchObject({ reason: "Paused" });

  await setPaused(ns, null);
  await ns.pass("main", "a");
  expect(finalized).toBe(1);
  expect(await ns.get(Widget, "a")).toBeUndefined();
});

test("each controller of a kind reports the pause, and removing the annotation wakes them", async () => {
  const second = controllerOf({ name: "dns", condition: "DnsReady", wakeOn: "any" });
  const ns = await testNamespace({ app: appOf(controllerOf({ wakeOn: "any" }), second) });
  await ns.apply(Widget, { metadata: { name: "a" }, spec: {} });
  await setPaused(ns, "true");
  await ns.run();
  for (const type of ["Ready", "DnsReady"]) await ns.waitFor(Widget, "a", { type, status: "False", reason: "Paused" });
  await setPaused(ns, null);
  for (const type of ["Ready", "DnsReady"]) await ns.waitFor(Widget, "a", type);
});

test("a kind with no condition gets one event", async () => {
  const { ConfigMap } = kinds;
  const reconcile = () => Promise.reject(new Error("it ran"));
  const ns = await testNamespace({ app: appOf(controllerOf({ for: ConfigMap, owns: [], reconcile })) });
  await ns.apply(ConfigMap, { metadata: { name: "a" } });
  await setPaused(ns, "true", ConfigMap);
  await ns.pass("main", "a");
  expect((await ns.pass("main", "a")).writes).toEqual([]);
  expect(await ns.events(ConfigMap, "a")).toMatchObject([{ type: "Normal", reason: "Paused", count: 1 }]);
});
