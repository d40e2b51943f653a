import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import {
  defineApp,
  defineController,
  defineResource,
  immutable,
  keyedList,
  podTemplate,
  setList,
  withRules,
} from "kubelatch";
import { afterAll, beforeAll, expect, test } from "vitest";
import * as z from "zod";
import { crdOf, crdsOf } from "../../infra/manifests/crd.ts";
import { api, unique } from "../support/cluster.ts";
import { install, kubectl } from "./install.ts";

const [short, category] = [unique("p"), unique("c")];
const port = z.object({
  name: z.string().max(20),
  protocol: z.string().default("TCP"),
  at: immutable(z.int()).optional(),
});
const range = withRules(z.object({ min: z.int() }).describe("A range."), {
  rule: "self.min <= self.max",
  messageExpression: "self.max < 0 ? 'max is negative' : 'min exceeds max'",
  fieldPath: ".min",
});
let probe;

beforeAll(async () => {
  probe = await install({
    shortNames: [short],
    categories: [category],
    columns: [
      { name: "Zone", jsonPath: ".spec.zone" },
      { name: "Most", type: "integer", jsonPath: ".spec.range.max", wide: true },
    ],
    rules: [{ rule: "self.metadata.name != 'reserved'", message: "that name is reserved" }],
    spec: z.object({
      zone: immutable(z.string()).max(10).optional(),
      "a-b.c": immutable(z.string().optional()),
      namespace: immutable(z.string().nullable()).optional(),
      range: range.extend({ max: z.int() }).optional(),
      ports: keyedList(port, "name", "protocol").max(8).optional(),
      tags: setList(z.string()).optional(),
      template: podTemplate.optional(),
    }),
    status: withRules(z.object({ done: withRules(z.int(), { rule: "self >= oldSelf", message: "only grows" }) }), {
      rule: "!has(self.done) || self.done < 10",
      message: "too many",
    }),
  });
});
afterAll(() => probe.remove());

const put = (name, spec, manager = "user") =>
  api.apply(probe.resource, { name }, { metadata: { name }, spec }, manager);

test("kubectl finds a kind by its short name and category, and shows its own columns", async () => {
  await put("shown", { zone: "north", range: { min: 1, max: 7 } });
  await expect
    .poll(() => kubectl(["get", short, "shown"]))
    .toMatch(/^NAME +READY +REASON +ZONE +AGE\nshown +north +\w+\n/);
  expect(kubectl(["get", category, "-o", "wide"])).toMatch(/ZONE +MOST +AGE\n.*shown +north +7 /s);
});

test("a rule is enforced on a field, on the status and on the whole object", async () => {
  await expect(put("rules", { range: { min: 3, max: 2 } })).rejects.toThrow(/spec\.range\.min: .*min exceeds max/);
  await expect(put("reserved", {})).rejects.toThrow("that name is reserved");
  await put("rules", { range: { min: 2, max: 2 } });
  const report = (done) => api.patch(probe.resource, { name: "rules", subresource: "status" }, { status: { done } });
  await report(2);
  await expect(report(1)).rejects.toThrow(/status\.done: .*only grows/);
  await expect(report(10)).rejects.toThrow("too many");
});

test.each(["zone", "a-b.c", "namespace"])("the immutable %s can be set, then not changed or removed", async (field) => {
  const name = unique("fixed");
  await put(name, { tags: ["a"] });
  await put(name, { [field]: "one" });
  await put(name, { [field]: "one", tags: ["b"] });
  await expect(put(name, { [field]: "two" })).rejects.toThrow(/spec\..*is immutable/);
  await expect(put(name, { tags: ["b"] })).rejects.toThrow(`${field} is immutable`);
  if (field === "namespace") await expect(put(name, { [field]: null })).rejects.toThrow("is immutable");
});

test("managers share keyed lists and sets, which hold no duplicates", async () => {
  await put("lists", { ports: [{ name: "a", at: 1 }], tags: ["a"] }, "first");
  const { spec } = await put("lists", { ports: [{ name: "b" }], tags: ["b"] }, "second");
  expect([spec.ports.map(({ name }) => name), spec.tags]).toEqual([
    ["a", "b"],
    ["a", "b"],
  ]);
  await expect(put("lists", { ports: [{ name: "a", at: 2 }] }, "first")).rejects.toThrow(/ports\[0\]\.at: .*immutable/);
  await expect(probe.admit({ spec: { ports: [{ name: "a" }, { name: "a" }] } })).rejects.toThrow("Duplicate value");
  await expect(probe.admit({ spec: { tags: ["a", "a"] } })).rejects.toThrow("Duplicate value");
});

test("a pod template keeps its metadata and unknown fields, and needs named containers", async () => {
  const template = {
    metadata: { name: "a", creationTimestamp: null, labels: { app: "a" }, finalizers: ["example.com/a"] },
    spec: { containers: [{ name: "a", resources: { limits: { cpu: 1 } } }], yetToBeInvented: { on: true } },
  };
  expect((await probe.admit({ spec: { template } })).spec.template).toEqual(template);
  expect(podTemplate.parse(template)).toEqual(template);
  for (const bad of [{}, { spec: {} }, { spec: { containers: [] } }, { spec: { containers: [{ image: "a" }] } }]) {
    await expect(probe.admit({ spec: { template: bad } })).rejects.toThrow("spec.template.spec");
    expect(podTemplate.safeParse(bad).success).toBe(false);
  }
});

test("the pod template is bundled only where it is used", async () => {
  const resolveDir = fileURLToPath(new URL("../../shared", import.meta.url));
  async function holdsIt(name) {
    const stdin = { contents: `export { ${name} } from "./index.ts"`, resolveDir };
    const options = { bundle: true, write: false, format: "esm", platform: "node", external: ["zod"] };
    return (await build({ stdin, ...options })).outputFiles[0].text.includes("initContainers");
  }
  expect([await holdsIt("podTemplate"), await holdsIt("defineResource, keyedList")]).toEqual([true, false]);
});

test("the API server names the field of a rule that does not compile", async () => {
  const spec = z.object({ a: withRules(z.int(), { rule: "self.nope" }) });
  const { group } = probe.resource;
  const body = crdOf(define({ group, spec }));
  const path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
  await expect(api.transport.request({ method: "POST", path, query: { dryRun: "All" }, body })).rejects.toThrow(
    /properties\[a\].*compilation failed/s,
  );
});

const define = (options) => defineResource({ group: "example.com", version: "v1", kind: "Site", ...options });
const ruled = (rule) => withRules(z.int(), { rule: "self > 0", ...rule });
const keyed = (id) => keyedList(z.object({ id }), "id");

test.each([
  [ruled({ rule: " " }), "spec.a has a rule that needs its CEL"],
  [ruled({ message: "a\nb" }), "spec.a has a rule that needs a message of one line"],
  [ruled({ rule: "self >\n0" }), "spec.a has a rule that spans lines"],
  [ruled({ reason: "Bad" }), "spec.a has a rule that needs a reason"],
  [ruled({ rule: "'oldSelf' != ''", optionalOldSelf: true }), "without using oldSelf"],
  [immutable(z.unknown()), "spec.a has a rule, so it needs a schema of one type"],
  [z.array(z.object({ b: immutable(z.int()) })), "spec.a[*].b is compared with its old value"],
  [z.union([ruled({}), z.string()]), "spec.a has a rule or list keys that a union"],
  [z.union([z.object({ b: immutable(z.int()).optional() }), z.object({})]), "spec.a has a rule or list keys"],
  [setList(z.string()).catch([]), "spec.a has a rule or list keys"],
  [setList(z.object({})), "spec.a is a setList"],
  [setList(z.string().nullable()), "spec.a is a setList"],
  [keyedList(z.string(), "id"), "its items must be objects"],
  [keyedList(port), "name each of its keys once"],
  [keyedList(port, "name", "name"), "name each of its keys once"],
  [keyedList(port, "id"), 'spec.a is keyed by "id", which its items do not have'],
  [keyed(z.object({})), "must be a string, number or boolean"],
  [keyed(z.string().nullable()), "not nullable"],
  [keyed(z.string().optional()), "must be required"],
])("a rule or list that cannot work is refused with its field (%#)", (a, text) => {
  const refusal = expect.objectContaining({ name: "SetupError", message: expect.stringContaining(text) });
  expect(() => crdOf(define({ spec: z.object({ a }) }))).toThrow(refusal);
});

test("a key with only a default is refused in a status, whose defaults are not in the CRD", () => {
  expect(() => crdOf(define({ status: z.object({ a: keyed(z.int().default(1)) }) }))).toThrow("status.a is keyed by");
});

test("two kinds of one group cannot share a name", () => {
  const owns = [define({ kind: "Page", shortNames: ["site"] })];
  const controllers = [defineController({ name: "site", for: define({}), owns, reconcile() {} })];
  expect(() => crdsOf(defineApp({ name: "sites", controllers }))).toThrow('Site and Page both go by "site"');
});
