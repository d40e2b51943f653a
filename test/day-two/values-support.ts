import { defineApp, defineController, defineResource, kinds } from "kubelatch";
import { beforeAll } from "vitest";
import * as z from "zod";
import { testCluster, testNamespace, unique } from "../support/cluster.ts";

const group = `${unique("values")}.test.example`;
const freeForm = z.record(z.string(), z.unknown());
const sizes = z.record(z.string(), z.int()).optional();

export const Widget = defineResource({
  group,
  version: "v1",
  kind: "Widget",
  spec: z.object({ values: freeForm.optional(), count: z.number().optional() }),
  status: z.object({ id: z.string().optional(), note: z.string().optional(), values: freeForm.optional(), sizes }),
});

/** A kind that Widgets read and own. The API server cannot check its refinement, so it stores what breaks it. */
export const Part = defineResource({
  group,
  version: "v1",
  kind: "Part",
  spec: z.object({
    values: freeForm.optional(),
    sizes,
    size: z
      .int()
      .refine((size) => size >= 0, "must not be negative")
      .default(1),
  }),
});

export const controllerOf = (options) =>
  defineController({
    name: "main",
    for: Widget,
    owns: [Part, kinds.ConfigMap],
    uses: [{ resource: kinds.Secret, verbs: ["get", "list", "patch"] }],
    reconcile() {},
    ...options,
  });

export const appOf = (...controllers) => defineApp({ name: "values", controllers });

/** Installs both kinds before the calling file's tests. */
export const installKinds = () => beforeAll(() => testCluster.install({ app: appOf(controllerOf({})) }));

/** A namespace with the Widget `a`, and one controller with these options. */
export async function withWidget(options, { env, deploy } = {}) {
  const ns = await testNamespace({ app: defineApp({ ...appOf(controllerOf(options)), deploy }), env });
  await ns.apply(Widget, { metadata: { name: "a" }, spec: {} });
  return ns;
}

export const readyOf = async (ns, kind = Widget) =>
  (await ns.get(kind, "a")).status.conditions.find(({ type }) => type === "Ready");
