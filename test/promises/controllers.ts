import { defineController, kinds } from "kubelatch";

/** Reports the size, and keeps it in a child. */
export const mirror = (Widget) =>
  defineController({
    name: "mirror",
    for: Widget,
    owns: [kinds.ConfigMap],
    async reconcile({ metadata, spec }, ctx) {
      await ctx.apply(kinds.ConfigMap, { metadata: { name: metadata.name }, data: { size: `${spec.size}` } });
      return { status: { size: spec.size } };
    },
  });

export const controller = (Widget, reconcile) => defineController({ name: "widget", for: Widget, reconcile });
