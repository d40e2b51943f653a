import { defineApp, defineController, defineResource } from "kubelatch";
import { describe, expect } from "vitest";
import * as z from "zod";
import { pathOf } from "../../shared/kube/api.ts";
import { api, testNamespace } from "../support/cluster.ts";
import { conditionOf, test as rigTest } from "../support/rig.ts";

const text = z.string().optional();
const FIELDS = { id: text, note: text, dns: text, other: text, zones: z.record(z.string(), z.string()).optional() };
const LONG_AGO = "2020-01-01T00:00:00Z";
const condition = (type, status = "True", reason = "Saved") => {
  return { type, status, reason, message: "m", lastTransitionTime: LONG_AGO, observedGeneration: 7 };
};
const SAVED = { id: "saved", note: "old", observedGeneration: 7, conditions: [condition("Ready")] };

function atomicConditions({ properties }) {
  delete properties.conditions["x-kubernetes-list-type"];
  delete properties.conditions["x-kubernetes-list-map-keys"];
}

/** A Widget "w", and controllers that make an outside resource unless their field of the status names one. */
async function setUp({ rig, onTestFinished }, { editStatus, external, controllers = [{}] } = {}) {
  const Own = await rig.widget({ status: z.object(FIELDS), editStatus });
  const { group, version, kind } = Own;
  const Widget = external ? defineResource({ group, version, kind, external: true, ...external }) : Own;
  const world = { made: 0, seen: undefined, failing: false, extra: {}, conditions: undefined };
  const define = ({ name = "widget", field = "id", ...options }) =>
    defineController({
      name,
      for: Widget,
      reconcile(_widget, ctx) {
        world.seen = { status: ctx.status, conditions: ctx.conditions.map(({ type }) => type) };
        if (world.failing) throw new Error("the cloud is down");
        const value = ctx.status[field] ?? `made-${++world.made}`;
        return { status: { [field]: value, ...world.extra }, conditions: world.conditions };
      },
      ...options,
    });
  const app = defineApp({ name: rig.app, controllers: controllers.map(define) });
  const ns = await testNamespace({ app }, onTestFinished);
  const at = { namespace: ns.name, name: "w" };
  const statusAt = { ...at, subresource: "status" };
  await api.create(Own, ns.name, { metadata: { name: "w" }, spec: { size: 1 } }, "creator");
  const get = () => api.get(Own, at);
  const forget = () => api.patch(Own, at, { metadata: { managedFields: [{}] } });
  const patch = (status, manager = "restorer") => api.patch(Own, statusAt, { status }, manager);
  const write = {
    patch,
    apply: (status, manager = "restorer") => api.apply(Own, statusAt, { metadata: { name: "w" }, status }, manager),
    async put(status) {
      const body = { ...(await get()), status };
      await api.transport.request({ method: "PUT", path: pathOf(Own, statusAt), query: { fieldManager: "x" }, body });
    },
    "no managedFields": (status) => patch(status).then(forget),
    async "before-first-apply"(status) {
      await patch(status).then(forget);
      await api.apply(Own, statusAt, { metadata: { name: "w" }, status: {} }, "passer-by");
    },
  };
  const pass = async (name = "widget") => {
    const record = await ns.pass(name, "w");
    expect(record.outcome, record.error).toBe(world.failing ? "retry" : "done");
    return record;
  };
  const status = async () => (await get()).status;
  const types = async () => (await status()).conditions.map(({ type }) => type).sort();
  return { ns, Own, world, write, pass, get, status, types };
}

const test = rigTest.extend({
  scene: ({ rig, onTestFinished }, use) => use((options) => setUp({ rig, onTestFinished }, options)),
}).concurrent;

for (const how of ["patch", "put", "apply", "no managedFields", "before-first-apply"]) {
  test(`a status restored with ${how} is ctx.status through a failure, and ours from then on`, async ({ scene }) => {
    const { world, write, pass, status, types } = await scene();
    await write[how]({ ...SAVED, conditions: [condition("Ready", "False"), condition("Stalled")] });

    world.failing = true;
    await pass();
    expect(await status()).toMatchObject({ id: "saved", note: "old", observedGeneration: 1 });
    expect(await types()).toEqual(["Ready", "Reconciling"]);

    Object.assign(world, { failing: false, extra: { note: "old" } });
    await pass();
    expect(world.seen.status).toEqual({ id: "saved", note: "old" });
    expect(await types()).toEqual(["Ready"]);
    expect((await pass()).writes).toEqual([]);

    world.extra = {};
    await pass();
    expect(await status()).toEqual({
      id: "saved",
      observedGeneration: 1,
      conditions: [expect.objectContaining({ type: "Ready", status: "True", observedGeneration: 1 })],
    });
    expect((await pass()).writes).toEqual([]);
    expect(world.made).toBe(0);
  });
}

test("what the first pass leaves out of a restored status goes, at any depth", async ({ scene }) => {
  const { world, write, pass, status, types } = await scene({ controllers: [{ conditionTypes: ["Slow"] }] });
  await write.patch({ ...SAVED, zones: { a: "1", b: "2" }, conditions: [condition("Ready"), condition("Slow")] });
  Object.assign(world, { extra: { zones: { a: "1" } }, conditions: [] });
  await pass();
  expect(world.seen.conditions).toEqual(["Slow"]);
  const { conditions: _conditions, ...fields } = await status();
  expect(fields).toEqual({ id: "saved", zones: { a: "1" }, observedGeneration: 1 });
  expect(await types()).toEqual(["Ready"]);
});

test("restored conditions are ctx.conditions without being declared, and go once left out", async ({ scene }) => {
  const { world, write, pass, types } = await scene();
  await write.patch({ ...SAVED, conditions: [condition("Ready"), condition("Provisioned")] });
  world.failing = true;
  await pass();
  Object.assign(world, { failing: false, conditions: [{ type: "Provisioned", status: true, reason: "Saved" }] });
  await pass();
  expect(world.seen).toEqual({ status: { id: "saved", note: "old" }, conditions: ["Provisioned"] });
  world.conditions = [];
  await pass();
  expect(await types()).toEqual(["Ready"]);
});

for (const failing of [false, true]) {
  test(`a status that arrives after a pass that ${failing ? "failed" : "succeeded"} is taken`, async ({ scene }) => {
    const { world, write, pass, status } = await scene();
    world.failing = failing;
    await pass();
    await write.put(SAVED);
    Object.assign(world, { failing: false, made: 0 });
    await pass();
    expect([(await status()).id, world.made]).toEqual(["saved", 0]);
  });
}

test("a status that arrives while the object is paused is taken", async ({ scene }) => {
  const { ns, Own, world, write, pass, status } = await scene();
  const pause = (value) => ns.patch(Own, "w", { metadata: { annotations: { "kubelatch.dev/paused": value } } });
  await pause("true");
  await ns.pass("widget", "w");
  await write.put(SAVED);
  await ns.pass("widget", "w");
  expect(await status()).toMatchObject({ id: "saved", conditions: [{ reason: "Paused" }, { reason: "Paused" }] });
  await pause(null);
  await pass();
  expect([world.seen.status, world.made]).toEqual([{ id: "saved", note: "old" }, 0]);
});

test("a status that arrives in mid-pass is not overwritten", async ({ scene }) => {
  const reconcile = async (_widget, ctx) => {
    if (!ctx.status.id) await write.put(SAVED);
    return { status: { id: ctx.status.id ?? "made" } };
  };
  const { ns, write, pass, status } = await scene({ controllers: [{ reconcile }] });
  expect((await ns.pass("widget", "w")).outcome).toBe("again");
  await pass();
  expect((await status()).id).toBe("saved");
});

test("finalize sees a restored status", async ({ rig, scene }) => {
  const released = [];
  const finalize = (_widget, ctx) => void released.push(ctx.status.id);
  const { ns, Own, write, pass, get } = await scene({ controllers: [{ finalize }] });
  await ns.patch(Own, "w", { metadata: { finalizers: [`kubelatch.dev/${rig.app}.widget`] } });
  await write.patch(SAVED);
  await ns.delete(Own, "w");
  await pass();
  expect([released, await get()]).toEqual([["saved"], undefined]);
});

test("saveStatus builds on a restored status, even one that another controller has a part in", async ({ scene }) => {
  const seen = [];
  const reconcile = async (_widget, ctx) => {
    await ctx.saveStatus({ note: undefined, zones: { a: "1" } });
    seen.push(ctx.status.id);
  };
  const { write, pass, status } = await scene({ controllers: [{ reconcile }] });
  await write.patch({ ...SAVED, dns: "theirs", conditions: [condition("Ready"), condition("DnsReady")] });
  await pass();
  expect((await pass()).writes).toEqual([]);
  expect(seen).toEqual(["saved", "saved"]);
  expect(await status()).toMatchObject({ id: "saved", dns: "theirs", zones: { a: "1" } });
  expect(await status()).not.toHaveProperty("note");
});

describe("another live controller's fields are neither shown nor dropped", () => {
  for (const how of ["apply", "patch"]) {
    for (const restored of [false, true]) {
      test(`written with ${how}, ${restored ? "beside a restored status" : "on a new object"}`, async ({ scene }) => {
        const { world, write, pass, status } = await scene();
        if (restored) await write.patch(SAVED);
        await write[how]({ other: "before" }, "live");
        await pass();
        expect(world.seen.status).toEqual(restored ? { id: "saved", note: "old" } : {});
        await write[how]({ other: "before", dns: "after" }, "live");
        await pass();
        expect(Object.keys(world.seen.status)).toEqual(["id"]);
        expect(await status()).toMatchObject({ other: "before", dns: "after" });
      });
    }

    test(`written with ${how}, with an atomic list of conditions that holds ours`, async ({ scene }) => {
      const { world, write, pass, status, types } = await scene({ editStatus: atomicConditions });
      await pass();
      await write[how]({ other: "theirs", conditions: [...(await status()).conditions, condition("Theirs")] }, "live");
      await pass();
      expect(world.seen).toEqual({ status: { id: "made-1" }, conditions: [] });
      expect([(await status()).other, await types()]).toEqual(["theirs", ["Ready", "Theirs"]]);
    });
  }

  test("nor undone, where only the schema could tell them from restored ones", async ({ scene }) => {
    const reconcile = async (_widget, ctx) => {
      await write.patch({ other: "newer" }, "live");
      await ctx.saveStatus({ id: "ours" });
    };
    const { write, pass, status } = await scene({
      external: { status: z.object(FIELDS) },
      controllers: [{ reconcile }],
    });
    await write.patch({ other: "older" }, "live");
    await pass();
    expect(await status()).toMatchObject({ id: "ours", other: "newer" });
  });

  test("when the object loses its managedFields", async ({ scene }) => {
    const { world, write, pass, status, types } = await scene({
      external: { status: z.object(FIELDS) },
      controllers: [{ condition: "Made" }],
    });
    world.conditions = [];
    await pass();
    await write.apply({ other: "theirs", conditions: [condition("Theirs")] }, "live");
    await write["no managedFields"]({});
    await pass();
    await pass();
    expect(world.seen).toEqual({ status: { id: "made-1" }, conditions: [] });
    expect([(await status()).other, await types()]).toEqual(["theirs", ["Made", "Theirs"]]);
  });
});

for (const late of [false, true]) {
  test(`two controllers share out a status that is restored ${late ? "after" : "before"} they ran`, async ({
    scene,
  }) => {
    const controllers = [{}, { name: "dns", field: "dns", condition: "DnsReady" }];
    const { world, write, pass, get, status } = await scene({ controllers });
    const failBoth = async () => {
      world.failing = true;
      await pass("widget");
      await pass("dns");
      world.failing = false;
    };
    if (late) await failBoth();
    await write.put({ ...SAVED, dns: "saved-dns", conditions: [condition("Ready"), condition("DnsReady")] });
    await failBoth();
    await pass("widget");
    expect(await status()).toMatchObject({ id: "saved", dns: "saved-dns" });
    await pass("dns");
    expect(world.seen.status).not.toHaveProperty("id");

    const object = await get();
    const applied = (name) =>
      object.metadata.managedFields.find(({ manager, operation }) => manager.endsWith(name) && operation === "Apply");
    expect(applied("/widget").fieldsV1["f:status"]).not.toHaveProperty("f:dns");
    expect(Object.keys(applied("/dns").fieldsV1["f:status"])).toEqual(["f:conditions", "f:dns"]);
    // The last to write knows that the rest is nobody's.
    expect(Object.keys(object.status).sort()).toEqual(["conditions", "dns", "id", "observedGeneration"]);
    expect([conditionOf(object).status, conditionOf(object, "DnsReady").status, world.made]).toEqual([
      "True",
      "True",
      0,
    ]);
    expect([(await pass("widget")).writes, (await pass("dns")).writes]).toEqual([[], []]);
  });
}

describe("on an external kind, the fields that the schema names are restored and the rest left alone", () => {
  const external = { status: z.object({ id: text, note: text }) };
  const cases = {
    "a condition": { options: { condition: "Made" }, conditions: [condition("Made")] },
    conditionTypes: { options: { conditionTypes: ["Made"] }, conditions: [condition("Made")] },
    "an atomic list": { options: { condition: "Made" }, conditions: [condition("Made")], editStatus: atomicConditions },
    "a shared atomic list": {
      options: { condition: "Made" },
      conditions: [condition("Theirs"), condition("Made")],
      editStatus: atomicConditions,
    },
    "no condition": { options: {} },
    "no condition, and one manager for the object and its status": { options: {}, manager: "creator" },
  };
  for (const [name, { options, conditions, editStatus, manager }] of Object.entries(cases)) {
    test(`with ${name}`, async ({ scene }) => {
      const { world, write, pass, status } = await scene({ external, editStatus, controllers: [options] });
      await write.patch({ id: "saved", note: "old", other: "theirs", conditions }, manager);
      world.failing = true;
      await pass();
      Object.assign(world, { failing: false, extra: { note: "old" } });
      await pass();
      expect(world.seen.status).toEqual({ id: "saved", note: "old" });
      world.extra = {};
      await pass();
      const { conditions: left, ...fields } = await status();
      expect(fields).toEqual({ id: "saved", other: "theirs", observedGeneration: -1 });
      expect(left?.map(({ type }) => type)).toEqual(conditions?.map(({ type }) => type));
      expect((await pass()).writes).toEqual([]);
    });
  }
});
