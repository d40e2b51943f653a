import { defineApp, defineController, defineResource, kinds } from "kubelatch";
import { expect, onTestFinished, test } from "vitest";
import * as z from "zod";
import { crdOf, crdsOf } from "../../infra/manifests/crd.ts";
import { toYaml } from "../../infra/manifests/yaml.ts";
import { api } from "../support/cluster.ts";
import { install, kubectl } from "./install.ts";

const define = (options) => defineResource({ group: "example.com", version: "v1", kind: "Site", ...options });
const rootOf = (options) => crdOf(define(options)).spec.versions[0].schema.openAPIV3Schema;
const condition = (type) => ({
  type,
  status: "True",
  reason: "Fine",
  message: "",
  lastTransitionTime: "2026-01-01T00:00:00Z",
});

test("a new object is defaulted and unobserved, and managers share its status", async () => {
  const { resource, remove } = await install({
    spec: z.object({ replicas: z.int().default(1), tls: z.object({ on: z.boolean().default(true) }).prefault({}) }),
    status: z.object({ url: z.string(), count: z.int().default(0) }),
  });
  onTestFinished(remove);
  const created = await api.create(resource, undefined, { metadata: { name: "one" } });
  expect(created.spec).toEqual({ replicas: 1, tls: { on: true } });
  expect(created.status).toEqual({ observedGeneration: -1 });

  const write = (manager, status) =>
    api.apply(resource, { name: "one", subresource: "status" }, { metadata: { name: "one" }, status }, manager);
  await write("first", { conditions: [condition("Ready")] });
  const { status } = await write("second", { conditions: [condition("DnsReady")] });
  expect(status).toEqual({ observedGeneration: -1, conditions: [condition("Ready"), condition("DnsReady")] });
  await expect(write("first", { conditions: [{ ...condition("Ready"), reason: "not a word" }] })).rejects.toThrow(
    "reason",
  );
  expect(kubectl(["get", `probes.${resource.group}`])).toMatch(/^NAME +READY +REASON +AGE\none +True +Fine +\w+/);
});

test("with no schemas any field is kept, and kubectl reads every string as it was written", async () => {
  const { resource, remove } = await install({});
  onTestFinished(remove);
  const texts = [
    ..."on yes N ~ null 1:30 0755 0o17 0X1F 1_000 1e3 .inf 2026-01-01 << = *a #a".split(" "),
    "",
    "a: b",
    "a ",
    "a\n b\n",
    "a\u0085\u2028\x7f\ufeff",
  ];
  const spec = { texts, again: texts, keys: Object.fromEntries(texts.map((text) => [text, 1])) };
  const object = (name) => ({ apiVersion: `${resource.group}/v1`, kind: "Probe", metadata: { name }, spec });
  const yaml = toYaml([object("one"), object("two")]);
  expect(yaml).not.toMatch(/: [&*]/);
  kubectl(["create", "-f", "-"], yaml);
  expect((await api.list(resource)).map((each) => each.spec)).toEqual([spec, spec]);
  const written = await api.patch(resource, { name: "one", subresource: "status" }, { status: { any: { a: 1 } } });
  expect(written.status.any).toEqual({ a: 1 });
});

test("a spec is required unless its schema accepts an empty one", () => {
  expect(rootOf({ spec: z.object({ a: z.string() }) }).required).toEqual(["spec"]);
  expect(rootOf({ spec: z.object({}).refine(() => false) }).required).toEqual(["spec"]);
  expect(rootOf({ spec: z.preprocess((value) => value, z.object({})) }).required).toBeUndefined();
});

test("a description survives wrapping", () => {
  const spec = z.object({ a: z.string().describe("The page.").optional() });
  expect(rootOf({ spec }).properties.spec.properties.a.description).toBe("The page.");
});

test("an app has one CRD for each of its own kinds", () => {
  const [Site, Page] = [define({}), define({ kind: "Page" })];
  const controllers = [
    defineController({ name: "site", for: Site, owns: [Page, kinds.ConfigMap], reconcile() {} }),
    defineController({ name: "page", for: Page, reconcile() {} }),
  ];
  const names = crdsOf(defineApp({ name: "sites", controllers })).map((crd) => crd.metadata.name);
  expect(names).toEqual(["sites.example.com", "pages.example.com"]);
});

const tree = z.object({
  get next() {
    return tree.optional();
  },
});
const endless = () => z.lazy(() => z.array(endless()));

test.each([
  ["a date", z.array(z.date()), /Site: spec\.a\[\*\] is a date.*z\.iso\.datetime/],
  ["a bigint", z.bigint(), /Site: spec\.a is a bigint.*z\.int/],
  ["a bigint literal", z.literal(1n), /Site: spec\.a is a bigint/],
  ["a Map", z.map(z.string(), z.string()), /Site: spec\.a is a map.*z\.record/],
  ["a Set", z.record(z.string(), z.set(z.string())), /Site: spec\.a\.\* is a set.*z\.array/],
  ["recursion", tree, /Site: spec\.a\.next is recursive.*z\.unknown/],
  ["recursion through a function", endless(), /Site: spec\.a.* is recursive/],
  ["a random default", z.number().default(Math.random), /Site: spec\.a has a default that varies.*optional/],
  ["a default of today", z.string().default(() => new Date().toDateString()), /default that varies/],
])("%s is refused with its field and the fix", (_name, a, message) => {
  const refusal = expect.objectContaining({ name: "SetupError", message: expect.stringMatching(message) });
  expect(() => rootOf({ spec: z.object({ a }) })).toThrow(refusal);
});

test.each(["spec", "status"])("a %s that is not an object is refused", (part) => {
  for (const schema of [z.string(), z.array(z.string()), z.union([z.string(), z.boolean()]).nullable()]) {
    expect(() => rootOf({ [part]: schema })).toThrow(`Site: ${part} must be an object`);
  }
});
