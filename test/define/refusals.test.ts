import { defineApp, defineController, defineResource, kinds } from "kubelatch";
import { expect, test } from "vitest";
import * as z from "zod";

const resource = (options) => defineResource({ group: "example.com", version: "v1", kind: "Site", ...options });
const Site = resource({});
const controller = (options) => defineController({ name: "site", for: Site, reconcile() {}, ...options });
const app = (options) => defineApp({ name: "sites", controllers: [controller({})], ...options });
const refusal = (text) => expect.objectContaining({ name: "SetupError", message: expect.stringContaining(text) });

test.each([
  [{ kind: "site" }, 'defineResource("site"): kind must be'],
  [{ kind: undefined }, "kind must be"],
  [{ group: "example" }, 'group "example" must be'],
  [{ group: "" }, 'group "" must be'],
  [{ group: "Apps", external: true }, 'group "Apps" must be'],
  [{ version: "V1" }, 'version "V1" must be'],
  [{ plural: "a/b" }, 'plural "a/b" must be'],
  [{ scope: "Global" }, "scope must be"],
  [{ spec: { type: "object" } }, "spec must be a zod 4 schema"],
  [{ status: null }, "status must be a zod 4 schema"],
  [{ statusSubresource: false }, "only an external resource"],
  [{ status: z.object({ conditions: z.unknown() }) }, "keeps status.conditions itself"],
  [{ status: z.object({ observedGeneration: z.int() }) }, "keeps status.observedGeneration itself"],
])("a resource that cannot work is refused (%#)", (options, text) => {
  expect(() => resource(options)).toThrow(refusal(text));
});

test.each([
  [{ name: "My Site" }, 'defineController("My Site"): name must be'],
  [{ for: "Site" }, "for must be a resource"],
  [{ reconcile: undefined }, "reconcile must be a function"],
  [{ owns: kinds.Pod }, "owns must be a list"],
  [{ owns: [undefined] }, "owns must be a list"],
  [{ uses: [kinds.Pod] }, "uses must be a list of { resource }"],
  [{ uses: [{ resource: kinds.Pod, verbs: ["read"] }] }, 'the verb "read"'],
  [{ wakeOn: "status" }, "wakeOn must be"],
  [{ owns: [kinds.Node] }, "cannot own a cluster-scoped Node"],
  [{ condition: "dns ready" }, "condition must be"],
  [{ condition: "Stalled" }, "condition must be"],
  [{ condition: "Reconciling" }, "condition must be"],
  [{ for: kinds.ConfigMap, condition: "Synced" }, "a ConfigMap has no status"],
])("a controller that cannot work is refused (%#)", (options, text) => {
  expect(() => controller(options)).toThrow(refusal(text));
});

test.each([
  [{ name: "Sites" }, 'defineApp("Sites"): name must be'],
  [{ controllers: [] }, "at least one controller"],
  [{ controllers: undefined }, "at least one controller"],
  [{ controllers: [{ name: "site", for: Site, reconcile() {} }] }, "must come from defineController()"],
  [{ name: "a".repeat(59) }, "holds 63 characters"],
  [{ controllers: [controller({}), controller({})] }, 'two controllers are named "site"'],
  [{ controllers: [controller({}), controller({ name: "dns" })] }, '"site" and "dns" both report Ready on Site'],
  [{ controllers: [controller({ owns: [resource({})] })] }, "sites.example.com is defined twice"],
])("an app that cannot work is refused (%#)", (options, text) => {
  expect(() => app(options)).toThrow(refusal(text));
});

test("controllers may share a kind when each has its own condition, or none", () => {
  const pods = ["a", "b"].map((name) => controller({ name, for: kinds.Pod }));
  const { controllers } = app({
    controllers: [controller({}), controller({ name: "dns", condition: "DnsReady" }), ...pods],
  });
  expect(controllers.map((each) => each.condition)).toEqual(["Ready", "DnsReady", undefined, undefined]);
});

test("the plural is English unless given", () => {
  const plurals = ["Site", "Policy", "Gateway", "Ingress"].map((kind) => resource({ kind }).plural);
  expect(plurals).toEqual(["sites", "policies", "gateways", "ingresses"]);
});
