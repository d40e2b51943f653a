import { defineApp, defineController } from "kubelatch";
import { test as base } from "vitest";
import { api, testNamespace } from "../support/cluster.ts";
import { conditionOf, Rig } from "../support/rig.ts";

export const Widget = new Rig().define();
await new Rig().install(Widget);

export const LABEL = "kubelatch.dev/controller";
export const OWNER_UID = "kubelatch.dev/owner-uid";

/** A namespace with the Widget "w", and a controller whose code each pass brings along. */
export async function openScene(owns, onFinished) {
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
