import { defineController, defineResource, kinds, RetryAfterError, TerminalError } from "kubelatch";
import { expect } from "vitest";
import * as z from "zod";
import { api } from "../support/cluster.ts";
import { conditionOf, failFirst, gate, isStatusWrite, test, until } from "../support/rig.ts";

const { ConfigMap } = kinds;
const named = (name, data) => ({ metadata: { name }, data });
const namesOf = (objects) => objects.map(({ metadata }) => metadata.name).sort();
const controller = (Widget, reconcile, options) =>
  defineController({ name: "widget", for: Widget, owns: [ConfigMap], reconcile, ...options });
const hold = (rig, name, finalizers) => api.patch(ConfigMap, rig.at(name), { metadata: { finalizers } });
const observed = (rig, Widget, generation) => rig.status(Widget, "w", { observedGeneration: generation });

test("sync prunes only this controller's children of this owner, even while a name is taken", async ({ rig }) => {
  const Widget = await rig.widget();
  const syncing =
    (prefix) =>
    async ({ metadata, spec }, ctx) => {
      const names = spec.size === 1 ? ["a", "b"] : ["taken", "c"];
      await ctx.sync(
        ConfigMap,
        names.map((name) => named(`${prefix}${metadata.name}-${name}`)),
      );
      return prefix ? undefined : { status: { note: namesOf(await ctx.owned(ConfigMap)).join() } };
    };
  const second = (widget, ctx) => syncing("second-")({ ...widget, spec: { size: 1 } }, ctx);
  await rig.start([
    controller(Widget, syncing("")),
    controller(Widget, second, { name: "second", condition: "Second" }),
  ]);
  const stranger = await api.create(ConfigMap, rig.namespace, named("w-taken"));
  await Promise.all([rig.put(Widget, "w"), rig.put(Widget, "x")]);
  await rig.status(Widget, "w", { note: "w-a,w-b" });
  await rig.put(Widget, "w", { size: 2 });
  await rig.condition(Widget, "w", { status: "False", message: expect.stringContaining("w-taken already exists") });
  await until(async () => {
    const all = namesOf(await api.list(ConfigMap, { namespace: rig.namespace })).join();
    expect(all).toBe("second-w-a,second-w-b,second-x-a,second-x-b,w-c,w-taken,x-a,x-b");
  });
  expect(await rig.get(ConfigMap, "w-taken")).toEqual(stranger);

  await rig.delete(ConfigMap, "w-taken");
  expect(conditionOf(await rig.status(Widget, "w", { note: "w-c,w-taken" })).status).toBe("True");
});

test("ensure never updates, and waits for its terminating namesake", async ({ rig }) => {
  const Widget = await rig.widget();
  await rig.start([
    controller(Widget, async ({ spec }, ctx) => {
      const child = await ctx.ensure(ConfigMap, named("c", { size: `${spec.size}` }));
      return { status: { note: child?.data.size ?? "terminating" } };
    }),
  ]);
  await rig.put(Widget, "w");
  await observed(rig, Widget, 1);
  await rig.put(Widget, "w", { size: 2 });
  expect((await observed(rig, Widget, 2)).status.note).toBe("1");
  await hold(rig, "c", ["test.example/hold"]);
  await rig.delete(ConfigMap, "c");
  await rig.status(Widget, "w", { note: "terminating" });
  await hold(rig, "c", []);
  await rig.status(Widget, "w", { note: "2" });
});

test("a recreated owner neither counts nor adopts its predecessor's child", async ({ rig }) => {
  const Widget = await rig.widget();
  await rig.start([
    controller(Widget, async ({ spec }, ctx) => {
      await ctx.ensure(ConfigMap, named(`c${spec.size}`));
      return { status: { note: namesOf(await ctx.owned(ConfigMap)).join() } };
    }),
  ]);
  await rig.put(Widget, "w");
  await rig.condition(Widget, "w");
  const old = await hold(rig, "c1", ["test.example/hold"]);
  await rig.delete(Widget, "w");
  await rig.put(Widget, "w", { size: 2 });
  await rig.status(Widget, "w", { note: "c2" });
  await rig.put(Widget, "w", { size: 1 });
  await rig.condition(Widget, "w", { message: expect.stringContaining(old.metadata.ownerReferences[0].uid) });
  expect((await rig.get(ConfigMap, "c1")).metadata.ownerReferences).toEqual(old.metadata.ownerReferences);
  await rig.delete(ConfigMap, "c1");
  await hold(rig, "c1", []);
  await rig.status(Widget, "w", { note: "c1,c2" });
});

for (const [verb, write] of Object.entries({
  apply: (ctx, seen) => ctx.apply(ConfigMap, named("c", { suspended: "yes" }), { ifUnchanged: seen }),
  patch: (ctx, seen) => ctx.patch(ConfigMap, seen, { data: { suspended: "yes" } }, { ifUnchanged: seen }),
  delete: (ctx, seen) => ctx.delete(ConfigMap, seen, { ifUnchanged: seen }),
})) {
  test(`${verb} with ifUnchanged runs the pass again instead of acting on an old reading`, async ({ rig }) => {
    const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
    let writes = 0;
    proxy.use(async ({ method, path }) => {
      if (method === "GET" || !path.endsWith("/c") || ++writes !== 2) return;
      await api.patch(ConfigMap, rig.at("c"), { data: { finished: "yes" } });
    });
    const reconcile = async (_widget, ctx) => {
      const seen = await ctx.ensure(ConfigMap, named("c"));
      if (!seen.data?.finished) await write(ctx, seen).catch(() => {});
      return { status: { note: seen.data?.finished ?? "swallowed" } };
    };
    await rig.start([controller(Widget, reconcile)], { proxy });
    await rig.put(Widget, "w");
    await rig.status(Widget, "w", { note: "yes" });
    expect((await rig.get(ConfigMap, "c")).data).toEqual({ finished: "yes" });
    expect([rig.passes[0].outcome.type, rig.errors()]).toEqual(["again", []]);
  });
}

test("delete spares strangers and later namesakes, and can delete the primary", async ({ rig }) => {
  const Widget = await rig.widget();
  await api.create(ConfigMap, rig.namespace, named("stranger"));
  const refusals = [];
  await rig.start([
    controller(Widget, async (widget, ctx) => {
      const first = await ctx.ensure(ConfigMap, named("c"));
      await ctx.delete(ConfigMap, first);
      await ctx.delete(ConfigMap, first);
      await ctx.ensure(ConfigMap, { metadata: { name: "c", finalizers: ["test.example/hold"] } });
      await ctx.delete(ConfigMap, first);
      refusals.push((await ctx.get(ConfigMap, "c")).metadata.deletionTimestamp);
      await ctx.delete(ConfigMap, named("stranger"));
      await ctx.delete(ConfigMap, await ctx.get(ConfigMap, "stranger")).catch(({ message }) => refusals.push(message));
      await ctx.delete(Widget, widget);
    }),
  ]);
  await rig.put(Widget, "w");
  await until(async () => expect(await rig.get(Widget, "w")).toBeUndefined());
  expect(refusals).toEqual([undefined, expect.stringContaining("has no owner")]);
  expect(await rig.get(ConfigMap, "stranger")).toBeDefined();
  await hold(rig, "c", []);
  expect(rig.errors()).toEqual([]);
});

test("a child's status is patched, and what already matches is not written", async ({ rig }) => {
  const [Widget, Child, proxy] = await Promise.all([rig.widget(), rig.widget(), rig.proxy()]);
  const claim = { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1024Mi" } } };
  const reconcile = async ({ spec }, ctx) => {
    const child = await ctx.apply(Child, { metadata: { name: "c" } });
    await ctx.patch(Child, child, { status: { note: "n", size: null } }, { subresource: "status" });
    await ctx.apply(kinds.PersistentVolumeClaim, { metadata: { name: "c" }, spec: claim });
    await ctx.applyMetadata({ labels: spec.size === 1 ? { tier: "gold" } : {}, annotations: { note: "x" } });
    return { status: { size: child.spec.size } };
  };
  const uses = [{ resource: Child, subresource: "status", verbs: ["patch"] }];
  await rig.start([controller(Widget, reconcile, { owns: [Child, kinds.PersistentVolumeClaim], uses })], { proxy });
  await rig.put(Widget, "w", {}, { labels: { mine: "yes" } });
  expect((await rig.status(Widget, "w", { size: 1 })).metadata.labels).toEqual({ mine: "yes", tier: "gold" });
  await until(() => expect(rig.passes.length).toBeGreaterThan(1));
  expect(proxy.requests.filter(({ method }) => method !== "GET")).toHaveLength(5);
  expect((await rig.get(Child, "c")).status.note).toBe("n");

  await rig.put(Widget, "w", { size: 2 }, { labels: { mine: "yes" } });
  const { labels, annotations } = (await observed(rig, Widget, 2)).metadata;
  expect([labels, annotations]).toEqual([{ mine: "yes" }, { note: "x" }]);
});

test("saved progress survives a failure, and a save that is refused ends the pass", async ({ rig }) => {
  const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
  const acted = [];
  const reconcile = async ({ metadata: { name }, spec }, ctx) => {
    if (spec.size === 1) return { status: { size: 1 }, conditions: [{ type: "Warm", status: true, reason: "Yes" }] };
    await ctx.saveStatus(name === "refused" ? { colour: "red" } : { note: "id-1" }).catch(() => {});
    acted.push([name, ctx.status, await ctx.get(Widget, name)]);
    throw new TerminalError("Crashed", "after saving");
  };
  await rig.start([controller(Widget, reconcile)], { proxy });
  for (const name of ["w", "refused"]) {
    await rig.put(Widget, name);
    await rig.condition(Widget, name);
    failFirst(proxy, isStatusWrite, "lose-reply");
    await rig.put(Widget, name, { size: 2 });
  }
  expect((await rig.condition(Widget, "w", { reason: "Crashed" })).status).toMatchObject({ size: 1, note: "id-1" });
  await rig.condition(Widget, "refused", { message: expect.stringContaining("status.colour") });
  const [[name, status, stored], ...others] = acted;
  expect([name, status, others]).toEqual(["w", { size: 1, note: "id-1" }, []]);
  expect(stored.status).toMatchObject({ observedGeneration: 1, conditions: [{ type: "Ready" }, { type: "Warm" }] });
});

test("list takes a selector and another namespace, and refuses a value that would widen it", async ({ rig }) => {
  const Widget = await rig.widget();
  for (const [name, tier] of Object.entries({ a: "x", b: "y", c: undefined })) {
    await api.create(ConfigMap, rig.namespace, { metadata: { name, labels: { tier, app: rig.app } } });
  }
  const found = gate();
  const reconcile = async (_widget, ctx) => {
    const list = (options) => ctx.list(ConfigMap, options).then((all) => namesOf(all).join(), String);
    const others = {
      matchLabels: { app: rig.app },
      matchExpressions: [{ key: "tier", operator: "NotIn", values: ["x"] }],
    };
    found.open([
      await list({ selector: { tier: "x" } }),
      await list({ selector: others, allNamespaces: true }),
      await list({ selector: others, namespace: "default" }),
      await list({ selector: { tier: "x,y" } }),
    ]);
  };
  await rig.start([controller(Widget, reconcile)]);
  await rig.put(Widget, "w");
  expect(await found.opened).toEqual(["a", "b,c", "", expect.stringContaining("not a legal value")]);
});

test("a retry-after error is never retried early", async ({ rig }) => {
  const Widget = await rig.widget();
  const times = [];
  await rig.start([
    controller(Widget, () => {
      if (times.push(Date.now()) === 1) throw new RetryAfterError("3s", "slow down");
    }),
  ]);
  await rig.put(Widget, "w");
  await rig.condition(Widget, "w");
  expect(times[1] - times[0]).toBeGreaterThanOrEqual(3000);
});

test("an earlier controller's fields and children become ours, and an unrelated manager's stay", async ({ rig }) => {
  const Widget = await rig.widget();
  const { apiVersion, kind, metadata } = await rig.put(Widget, "w");
  const ownerReferences = [{ apiVersion, kind, name: "w", uid: metadata.uid, controller: true }];
  await api.patch(Widget, rig.at("w", "status"), { status: { size: 2, note: "history" } }, "old");
  await rig.putStatus(Widget, "w", { other: "theirs" });
  for (const name of ["applied", "ensured"]) {
    await api.create(ConfigMap, rig.namespace, { metadata: { name, ownerReferences }, data: { old: "1" } }, "old");
  }
  const reconcile = async (_widget, ctx) => {
    await ctx.apply(ConfigMap, named("applied", { new: "1" }));
    return { status: { note: `${ctx.status.note.split(" ")[0]} ${namesOf(await ctx.owned(ConfigMap))}` } };
  };
  await rig.start([controller(Widget, reconcile, { takeOver: ["old"] })]);
  const { status } = await rig.status(Widget, "w", { note: "history applied,ensured", other: "theirs" });
  expect(status.size).toBeUndefined();
  expect((await rig.get(ConfigMap, "applied")).data).toEqual({ new: "1" });
  await rig.settle();
  await rig.delete(ConfigMap, "ensured");
  await rig.status(Widget, "w", { note: "history applied" });
});

test("an external API gets failures in its own shape, and is told once of unknown fields", async ({ rig }) => {
  const { group } = await rig.widget({
    spec: z.looseObject({}),
    editStatus: ({ properties }) => {
      properties.conditions = {
        type: "array",
        items: { type: "object", "x-kubernetes-preserve-unknown-fields": true },
      };
    },
  });
  const spec = z.object({ jobs: z.array(z.object({ name: z.string() })) });
  const Widget = defineResource({ group, version: "v1", kind: "Widget", external: true, spec });
  const reconcile = async (_widget, ctx) => {
    ctx.event({ reason: "Unsupported", message: (await ctx.unknownFields()).join(), once: true });
    return { conditions: [{ type: "Running", status: true, reason: "Up", lastUpdateTime: "then" }] };
  };
  const onFailure = ({ message, terminal }) => ({
    reason: "WidgetFailedValidation",
    conditions: [{ type: "Invalid", status: terminal, reason: "Bad", message }],
  });
  await rig.start([controller(Widget, reconcile, { onFailure, conditionTypes: ["Invalid", "Running"] })]);
  await rig.put(Widget, "w", { jobs: [{}] });
  await rig.condition(Widget, "w", {
    type: "Invalid",
    status: "True",
    message: expect.stringContaining("spec.jobs[0].name"),
  });
  await rig.put(Widget, "w", { jobs: [{ name: "a", probe: 1, empty: [] }], extra: false });
  const { status } = await rig.condition(Widget, "w", { type: "Running", lastUpdateTime: "then" });
  expect(status.conditions).toHaveLength(1);
  await rig.touch(Widget, "w");
  await rig.settle();
  const events = (await rig.events("w")).map(({ reason, note, series }) => [reason, note, series]).sort();
  expect(events).toEqual([
    ["Unsupported", "spec.jobs[0].probe,spec.extra", undefined],
    ["WidgetFailedValidation", expect.stringContaining("spec.jobs[0].name"), undefined],
  ]);
});

test("settings reach the pass parsed, and a missing one stops the start without showing any value", async ({ rig }) => {
  const Widget = await rig.widget();
  const settings = z.object({ API_KEY: z.string().min(8), LIMIT: z.coerce.number().default(3) });
  const widget = controller(Widget, (_widget, ctx) => ({ status: { size: ctx.settings.LIMIT } }), { settings });
  await expect(rig.start([widget])).rejects.toThrow("API_KEY is not set");
  await expect(rig.start([widget], { API_KEY: "hunter2" })).rejects.toThrow(/^(?!.*hunter2).*API_KEY/);
  const json = z.object({ API_KEY: z.string().transform((text) => JSON.parse(text)) });
  await expect(rig.start([{ ...widget, settings: json }], { API_KEY: "hunter2" })).rejects.toThrow(
    /^(?!.*hunter2).*API_KEY/,
  );
  await rig.start([widget], { API_KEY: "long enough", LIMIT: "7" });
  await rig.put(Widget, "w");
  await rig.status(Widget, "w", { size: 7 });
});
