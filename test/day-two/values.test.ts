import { defineResource, findSpecError, isApiError, kinds } from "kubelatch";
import { expect, onTestFinished, test } from "vitest";
import * as z from "zod";
import { installCrds } from "../../infra/local/apply.ts";
import { crdOf } from "../../infra/manifests/crd.ts";
import { pathOf } from "../../shared/kube/api.ts";
import { api, cluster, testNamespace, unique } from "../support/cluster.ts";
import { startProxy } from "../support/proxy.ts";
import { appOf, controllerOf, installKinds, Part, readyOf, Widget, withWidget } from "./values-support.ts";

installKinds();

const BIG = "9007199254740993";
const child = (values) => ({ metadata: { name: "child" }, spec: { values } });
const copySpec = ({ spec }, ctx) => ctx.apply(Part, child(spec.values)).then(() => {});

/** Sends a merge patch as text, since a JavaScript number would already be rounded, and gives the reply's text. */
async function patchText(ns, kind, name, body, subresource) {
  const proxy = await startProxy();
  onTestFinished(() => proxy.close());
  const response = await fetch(proxy.url + pathOf(kind, { namespace: ns.name, name, subresource }), {
    method: "PATCH",
    headers: { authorization: `Bearer ${cluster.token}`, "content-type": "application/merge-patch+json" },
    body,
  });
  const text = await response.text();
  expect(response.status, text).toBe(200);
  return text;
}

test("an integer in the spec that would be rounded is refused by name, and other numbers are carried", async () => {
  const ns = await withWidget({ reconcile: copySpec });
  for (const [spec, field] of [
    [`{"values":{"id":${BIG}}}`, `spec.values.id: ${BIG}`],
    [`{"values":{"id":[0,{"n":-${BIG}}]}}`, `spec.values.id[1].n: -${BIG}`],
    ['{"values":{"id":10000000000000001}}', "spec.values.id: 10000000000000001"],
    ['{"values":null,"count":9223372036854775807}', "spec.count: 9223372036854775807"],
  ]) {
    await patchText(ns, Widget, "a", `{"spec":${spec}}`);
    expect(await ns.pass("main", "a")).toMatchObject({ outcome: "stalled" });
    expect(await readyOf(ns)).toMatchObject({ reason: "InvalidSpec", message: expect.stringContaining(field) });
  }
  expect(await ns.get(Part, "child")).toBeUndefined();

  const values = { safe: 2 ** 53 - 1, round: 1e18, float: 1e21, fraction: 0.1 + 0.2, text: `"\\":${BIG},` };
  await ns.patch(Widget, "a", { spec: { values, count: null } });
  expect(await ns.pass("main", "a")).toMatchObject({ outcome: "done" });
  expect((await ns.get(Part, "child")).spec.values).toEqual(values);
});

test("an object with such an integer is still finalized", async () => {
  const finalized = [];
  const ns = await withWidget({ finalize: ({ spec }) => void finalized.push(spec) });
  await ns.pass("main", "a");
  await patchText(ns, Widget, "a", `{"spec":{"values":{"id":${BIG}}}}`);
  await ns.delete(Widget, "a");
  await ns.pass("main", "a");
  expect(finalized).toEqual([undefined]);
  expect(await ns.get(Widget, "a")).toBeUndefined();
});

test("another object's large integer may be read, but no copy of it is written", async () => {
  let use;
  const ns = await withWidget({ reconcile: async (_widget, ctx) => use((await ctx.list(Part))[0], ctx) });
  await ns.apply(Part, { metadata: { name: "big" }, spec: {} });
  await patchText(ns, Part, "big", `{"spec":{"values":{"id":${BIG}}}}`);

  use = (part) => ({ status: { id: `size ${part.spec.size}` } });
  expect(await ns.pass("main", "a")).toMatchObject({ outcome: "done" });
  expect(findSpecError(await ns.get(Part, "big"))).toContain(`spec.values.id: ${BIG}`);

  const asText = ({ spec }) => ({ metadata: { name: "c" }, data: { json: JSON.stringify(spec) } });
  for (use of [
    (part, ctx) => copySpec(part, ctx),
    (part, ctx) => ctx.sync(Part, [child(part.spec.values)]),
    (part, ctx) => ctx.ensure(kinds.ConfigMap, asText(part)),
    (part, ctx) => ctx.patch(Widget, { metadata: { name: "a" } }, { spec: { values: part.spec.values } }),
    (part, ctx) => ctx.saveStatus({ values: part.spec.values }).catch(() => {}),
    (part) => ({ status: { values: part.spec.values } }),
  ]) {
    const { outcome, error, writes } = await ns.pass("main", "a");
    expect(outcome).toBe("retry");
    expect(error).toContain(`is a rounded copy of ${ns.name}/big spec.values.id: ${BIG}`);
    expect(writes.filter((write) => !/events|status/.test(write))).toEqual([]);
  }
  expect((await ns.get(Widget, "a")).status).not.toHaveProperty("values");
});

test("a bigint or an unsafe number of the controller's own is refused by name", async () => {
  let reconcile;
  const ns = await withWidget({ reconcile: (_widget, ctx) => reconcile(ctx) });
  reconcile = (ctx) => ctx.apply(Part, child({ id: BigInt(BIG) }));
  expect((await ns.pass("main", "a")).error).toContain("spec.values.id is a bigint");
  reconcile = () => ({ status: { values: { ids: [-(2 ** 60)] } } });
  expect((await ns.pass("main", "a")).error).toMatch(/status\.values\.ids\[0\]: .* beyond 2\^53/);
});

test("someone else's kind is refused only for an integer that its schema names or that is copied", async () => {
  const external = (spec) => defineResource({ ...Widget, external: true, spec });
  const ns = await testNamespace({
    app: appOf(
      controllerOf({ name: "reads", for: external(z.object({})) }),
      controllerOf({ name: "names", for: external(z.object({ count: z.number() })) }),
      controllerOf({ name: "copies", for: external(undefined), reconcile: copySpec }),
    ),
  });
  await ns.apply(Widget, { metadata: { name: "a" }, spec: {} });
  await patchText(ns, Widget, "a", `{"spec":{"count":1${BIG},"values":{"id":${BIG}}}}`);
  expect(await ns.pass("reads", "a")).toMatchObject({ outcome: "done" });
  expect(await ns.pass("names", "a")).toMatchObject({
    outcome: "stalled",
    error: expect.stringMatching(/^spec.count/),
  });
  expect(await ns.pass("copies", "a")).toMatchObject({
    outcome: "stalled",
    error: expect.stringMatching(/^spec.values.id/),
  });
});

test("a large integer in another writer's part of the status is left as it is", async () => {
  const ns = await withWidget({ reconcile: () => ({ status: { id: "ours" } }) });
  await ns.pass("main", "a");
  await patchText(ns, Widget, "a", `{"status":{"values":{"theirs":${BIG}}}}`, "status");
  await ns.patch(Widget, "a", { spec: { count: 2 } });
  expect(await ns.pass("main", "a")).toMatchObject({ outcome: "done", writes: ["PATCH widgets/a/status"] });
  expect(await patchText(ns, Widget, "a", "{}")).toContain(BIG);
});

test("a status write that would round another's entry in an atomic list is refused by name", async () => {
  const Atomic = defineResource({ ...Widget, kind: "Atomic", plural: "atomics" });
  const crd = crdOf(Atomic);
  const { conditions } = crd.spec.versions[0].schema.openAPIV3Schema.properties.status.properties;
  Object.assign(conditions, { "x-kubernetes-list-type": "atomic", "x-kubernetes-list-map-keys": undefined });
  await installCrds(api, [crd]);
  const ns = await testNamespace({ app: appOf(controllerOf({ for: Atomic })) });
  await ns.apply(Atomic, { metadata: { name: "a" }, spec: {} });
  const theirs = `{"type":"Theirs","status":"True","reason":"Set","message":"","observedGeneration":${BIG},"lastTransitionTime":"2020-01-01T00:00:00Z"}`;
  await patchText(ns, Atomic, "a", `{"status":{"conditions":[${theirs}]}}`, "status");

  expect(await ns.pass("main", "a")).toMatchObject({ outcome: "retry" });
  const message = expect.stringContaining(`status.conditions[0].observedGeneration: ${BIG}`);
  expect(await ns.events(Atomic, "a")).toMatchObject([{ type: "Warning", message }]);
  expect(await patchText(ns, Atomic, "a", "{}")).toContain(`"observedGeneration":${BIG}`);
});

test("a read that fails its schema is given as it is stored, with a warning, and findSpecError tells", async () => {
  const errors = [];
  const ns = await withWidget({
    async reconcile(_widget, ctx) {
      await ctx.apply(Part, { metadata: { name: "bad" }, spec: { size: -1 } });
      const reads = [await ctx.get(Part, "bad"), ...(await ctx.owned(Part)), ...(await ctx.list(Part))];
      errors.push(...reads.map((part) => [part.spec.size, findSpecError({ ...part })]));
    },
  });
  await ns.apply(Part, { metadata: { name: "good" }, spec: {} });
  expect(await ns.pass("main", "a")).toMatchObject({ outcome: "done" });
  const bad = [-1, "spec.size: must not be negative"];
  expect(errors).toEqual([bad, bad, bad, [1, undefined]]);
  const warning = { kind: "Part", objects: [`${ns.name}/bad`], error: bad[1] };
  expect(ns.logs.filter(({ level }) => level === "warn")).toMatchObject([warning, warning, warning]);
});

test("a kind whose CRD is missing is named, for a read and for a write", async () => {
  const Absent = defineResource({ group: `${unique("none")}.example.com`, version: "v2", kind: "Absent" });
  let caught;
  const ns = await withWidget({
    owns: [Absent],
    async reconcile(_widget, ctx) {
      caught = await ctx.list(Absent, { allNamespaces: true }).catch((error) => error);
      await ctx.apply(Absent, { metadata: { name: "x" } });
    },
  });
  const message = expect.stringContaining(`does not serve absents.${Absent.group} in version v2: install its CRD`);
  await ns.pass("main", "a");
  expect(await readyOf(ns)).toMatchObject({ message });
  expect(isApiError(caught, 404)).toBe(true);
  expect(caught).toMatchObject({ reason: "", message });
});

test("a huge error is abridged in the log and the status, and keeps its cause and its frames", async () => {
  const error = new Error(`upload failed ${"x".repeat(2 ** 20)}`, { cause: new Error("the disk is full") });
  const ns = await withWidget({ reconcile: () => Promise.reject(error) });
  await ns.pass("main", "a");
  const abridged = expect.stringMatching(/^upload failed x+ \[\d+ characters left out\] x+: the disk is full$/);
  expect(await readyOf(ns)).toMatchObject({ message: abridged });
  expect(ns.logs.at(-1)).toMatchObject({ error: abridged, stack: expect.stringContaining("values.test.ts") });
  expect(JSON.stringify(ns.logs).length).toBeLessThan(16_000);
});

test("of requeueAt and requeueAfter, the earlier wins", async () => {
  let minutes;
  const ns = await withWidget({
    reconcile: (_widget, ctx) => ({ requeueAfter: "1h", requeueAt: new Date(ctx.now().getTime() + minutes * 60_000) }),
  });
  const minutesToNextPass = async () => ((await ns.pass("main", "a")).requeueAt - ns.clock.now()) / 60_000;
  minutes = 30;
  expect(await minutesToNextPass()).toBeCloseTo(30, 0);
  minutes = 90;
  expect(await minutesToNextPass()).toBeCloseTo(60, 0);
});

test.for([
  ["values", [{ a: { b: 1 } }, { a: {} }, {}, { a: 1 }, {}]],
  ["sizes", [{ a: 1 }, {}]],
])("a map of %s that is emptied is stored as an empty map, in a child and in the status", async ([field, steps]) => {
  const ns = await withWidget({
    async reconcile({ spec }, ctx) {
      const content = { [field]: steps[spec.count] };
      await ctx.apply(Part, { metadata: { name: "p" }, spec: content });
      return { status: content };
    },
  });
  for (const [count, map] of steps.entries()) {
    await ns.patch(Widget, "a", { spec: { count } });
    expect((await ns.pass("main", "a")).error).toBeUndefined();
    expect((await ns.get(Part, "p")).spec[field]).toEqual(map);
    expect((await ns.get(Widget, "a")).status[field]).toEqual(map);
    expect((await ns.pass("main", "a")).writes).toEqual([]);
  }
});

test("a failure says why every address of a name was refused", async () => {
  const cause = new AggregateError([new Error("connect ECONNREFUSED ::1:1")]);
  const ns = await withWidget({ reconcile: () => Promise.reject(new TypeError("fetch failed", { cause })) });
  await ns.pass("main", "a");
  expect((await readyOf(ns)).message).toMatch(/^fetch failed: .*ECONNREFUSED/);
});
