import { defineController, defineResource, keyedList, kinds, TerminalError } from "kubelatch";
import { expect } from "vitest";
import * as z from "zod";
import { api } from "../support/cluster.ts";
import { test, until } from "../support/rig.ts";

const asExternal = ({ group, version, kind }, schemas) =>
  defineResource({ group, version, kind, external: true, ...schemas });

test("an external spec is defaulted and keeps its other fields, and its status gains nothing", async ({ rig }) => {
  const Theirs = await rig.widget({ spec: z.looseObject({}) });
  const item = z.object({ name: z.string(), count: z.number().default(1) });
  const Widget = asExternal(Theirs, { spec: z.object({ items: z.array(item), size: z.number().default(3) }) });
  let seen;
  const reconcile = ({ spec }) => {
    seen = spec;
    return { status: { size: spec.size, note: null } };
  };
  await rig.start([defineController({ name: "widget", for: Widget, reconcile })]);
  await rig.put(Widget, "w", { items: [{ name: "a", extra: { deep: true } }], more: 1 });
  const { status } = await rig.status(Widget, "w", { size: 3 });
  expect(status).toEqual({ size: 3, observedGeneration: -1 });
  expect(seen).toEqual({ items: [{ name: "a", count: 1, extra: { deep: true } }], more: 1, size: 3 });
});

test("a failure on an external kind is one event, however often it is woken", async ({ rig }) => {
  const Widget = asExternal(await rig.widget());
  const reconcile = ({ metadata }) => {
    throw metadata.name === "terminal" ? new TerminalError("Bad", "no") : new Error(`at ${Math.random()}`);
  };
  await rig.start([defineController({ name: "widget", for: Widget, reconcile })]);
  for (const [name, reason] of [
    ["terminal", "Bad"],
    ["passing", "Retrying"],
  ]) {
    await rig.put(Widget, name);
    for (const count of [1, 2, 3]) {
      await until(() => expect(rig.passes.filter(({ key }) => key.name === name).length).toBeGreaterThanOrEqual(count));
      await rig.touch(Widget, name);
    }
    const events = await rig.events(name);
    expect(events).toMatchObject([{ type: "Warning", reason }]);
    expect(events[0].series).toBeUndefined();
    expect((await rig.get(Widget, name)).status.conditions).toBeUndefined();
  }
});

test("a kind with no status can be a primary, and wakes on any change", async ({ rig }) => {
  const controller = defineController({
    name: "copy",
    for: kinds.ConfigMap,
    owns: [kinds.Secret],
    async reconcile({ metadata, data }, ctx) {
      if (metadata.namespace !== rig.namespace) return;
      await ctx.apply(kinds.Secret, { metadata: { name: metadata.name }, stringData: data });
      ctx.event({ reason: "Copied", message: "to a Secret" });
    },
  });
  await rig.start([controller]);
  for (const value of ["1", "2", "3"]) {
    await api.apply(kinds.ConfigMap, rig.at("c"), { metadata: { name: "c" }, data: { value } }, "user");
    await until(async () => expect((await rig.get(kinds.Secret, "c"))?.data).toEqual({ value: btoa(value) }));
  }
  await until(async () => {
    expect(await rig.events("c")).toMatchObject([{ type: "Normal", series: { count: expect.any(Number) } }]);
  });
});

test("a map or keyed list can be emptied, in a status and in a child", async ({ rig }) => {
  const parts = z.object({
    map: z.record(z.string(), z.object({ count: z.int().optional() })).optional(),
    list: keyedList(z.object({ name: z.string() }), "name").optional(),
  });
  const Widget = await rig.widget({ spec: parts.extend({ size: z.int().optional() }), status: parts });
  const shapes = [
    { map: { a: { count: 1 } }, list: [{ name: "x" }] },
    { map: { a: {} }, list: [] },
    { map: {}, list: [] },
  ];
  const reconcile = async ({ metadata, spec }, ctx) => {
    if (metadata.name === "child") return;
    await ctx.apply(Widget, { metadata: { name: "child" }, spec: shapes[spec.size] });
    return { status: shapes[spec.size] };
  };
  await rig.start([defineController({ name: "widget", for: Widget, owns: [Widget], reconcile })]);
  for (const [size, shape] of shapes.entries()) {
    await rig.put(Widget, "w", { size });
    await until(async () => {
      const { map, list } = (await rig.get(Widget, "w")).status;
      expect([{ map, list }, (await rig.get(Widget, "child")).spec]).toEqual([shape, shape]);
    });
  }
  expect(rig.errors()).toEqual([]);
});
