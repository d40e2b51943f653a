import { defineApp, defineController, keyedList, withRules } from "kubelatch";
import { test as base } from "vitest";
import * as z from "zod";
import { api, testNamespace } from "../support/cluster.ts";
import { conditionOf, Rig } from "../support/rig.ts";

export const Widget = new Rig().define();
await new Rig().install(Widget);

export const LABEL = "kubelatch.dev/controller";
export const OWNER_UID = "kubelatch.dev/owner-uid";

/** A namespace with the Widget "w", and a controller whose code each pass brings along. */
async function openScene(owns, onFinished) {
  let body;
  const run = async (widget, ctx) => void (await body(ctx, widget));
  const controller = defineController({ name: "widget", for: Widget, owns, reconcile: run, finalize: run });
  const ns = await testNamespace({ app: defineApp({ name: "kids", controllers: [controller] }) }, onFinished);
  await ns.apply(Widget, { metadata: { name: "w" }, spec: {} });
  const at = (name, subresource) => ({ namespace: ns.name, name, subresource });

  /** Runs one pass of `code`. `writes` leaves out those to the Widget and its events. */
  async function pass(code, name = "w") {
    body = code;
    const record = await ns.pass("widget", name);
    return { ...record, writes: record.writes.filter((write) => !/ (widgets|events)\b/.test(write)) };
  }

  /** Edits an object by Update, as `kubectl edit` does. */
  async function edit(kind, name, change) {
    const object = await ns.get(kind, name);
    change(object);
    const { spec, data, metadata } = object;
    const steps = Object.entries({ spec, data, "metadata/annotations": metadata.annotations })
      .filter(([, value]) => value)
      .map(([path, value]) => ({ op: "add", path: `/${path}`, value }));
    return api.patch(kind, at(name), steps, "person");
  }

  /** Removes an object at once, and creates it again as a restore from a backup does. */
  async function restore(kind, saved, metadata = {}) {
    const { name, labels, annotations } = saved.metadata;
    if (await ns.get(kind, name)) await api.patch(kind, at(name), { metadata: { finalizers: null } });
    await api.delete(kind, at(name));
    const object = { ...saved, status: undefined, metadata: { name, labels, annotations, ...metadata } };
    return api.create(kind, ns.name, object, "restorer");
  }

  const ready = async (name = "w") => conditionOf(await ns.get(Widget, name));
  return { ns, at, pass, edit, restore, ready };
}

/** Tests with `scene(...kinds)`. They share nothing, so they run side by side. */
export const test = base.extend({
  scene: ({ onTestFinished }, use) => use((...owns) => openScene(owns, onTestFinished)),
}).concurrent;

export const podTemplate = (container = {}, pod = {}) => ({
  metadata: { labels: { app: "c" } },
  spec: { containers: [{ name: "main", image: "one", ...container }], ...pod },
});

/** A Deployment, StatefulSet or DaemonSet named "c". */
export const workload = (spec = {}, container = {}, pod = {}) => ({
  metadata: { name: "c" },
  spec: { selector: { matchLabels: { app: "c" } }, template: podTemplate(container, pod), ...spec },
});

export const service = (spec = {}) => ({
  metadata: { name: "c" },
  spec: { ports: [{ name: "http", port: 80 }], ...spec },
});

export const mainOf = ({ spec }) => spec.template.spec.containers.find(({ name }) => name === "main");

/** A custom resource with a union, a keyed list with a second unique field, and an immutable field. */
export const Issuer = new Rig().define({
  kind: "Issuer",
  spec: withRules(
    z.object({
      selfSigned: z.object({ crl: z.string().optional() }).optional(),
      ca: z.object({ secret: z.string(), days: z.int().default(90) }).optional(),
      vault: z.object({ path: z.string() }).optional(),
      note: z.string().optional(),
      renewal: z.object({ at: z.string().optional(), days: z.int().default(30) }).optional(),
      region: z.string().max(9).optional(),
      solvers: keyedList(z.object({ name: z.string().max(9), weight: z.int() }), "name")
        .max(9)
        .optional(),
    }),
    { rule: "[has(self.selfSigned), has(self.ca), has(self.vault)].filter(x, x).size() <= 1", message: "pick one" },
    {
      rule: "!has(self.solvers) || self.solvers.all(a, self.solvers.exists_one(b, a.weight == b.weight))",
      message: "tie",
    },
    { rule: "!has(self.region) || !has(oldSelf.region) || self.region == oldSelf.region", message: "pick once" },
  ),
});
await new Rig().install(Issuer);
