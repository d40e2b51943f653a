import { defineApp, defineController, defineResource, kinds } from "kubelatch";
import * as z from "zod";

/** Copies a Secret into every Namespace that has these labels. It can read any Secret, so it is cluster-scoped. */
export const SharedSecret = defineResource({
  group: "examples.kubelatch.dev",
  version: "v1",
  kind: "SharedSecret",
  scope: "Cluster",
  columns: [{ name: "Copies", type: "integer", jsonPath: ".status.copies" }],
  spec: z.object({
    source: z.object({ namespace: z.string().min(1), name: z.string().min(1) }),
    namespaceLabels: z.record(z.string(), z.string()).refine((it) => Object.keys(it).length > 0, "name a label"),
  }),
  status: z.object({ copies: z.int() }),
});

export const sharedSecret = defineController({
  name: "shared-secret",
  for: SharedSecret,
  owns: [kinds.Secret],
  watches: [
    { resource: kinds.Secret, names: ({ spec }) => [spec.source] },
    {
      resource: kinds.Namespace,
      map: async (_changed, ctx) => (await ctx.list(SharedSecret)).map((it) => it.metadata),
    },
  ],
  async reconcile({ spec }, ctx) {
    const { namespace: home, name } = spec.source;
    const source = await ctx.get(kinds.Secret, name, { namespace: home });
    if (!source) {
      await ctx.sync(kinds.Secret, []);
      return { status: { copies: 0 }, pending: { reason: "NoSource", message: `there is no Secret ${home}/${name}` } };
    }
    const namespaces = await ctx.list(kinds.Namespace, { selector: { matchLabels: spec.namespaceLabels } });
    const wanted = namespaces
      .filter(({ metadata }) => metadata.name !== home)
      .map(({ metadata }) => ({ metadata: { namespace: metadata.name, name }, type: source.type, data: source.data }));
    const copies = await ctx.sync(kinds.Secret, wanted);
    return { status: { copies: copies.length } };
  },
});

export default defineApp({ name: "shared-secrets", controllers: [sharedSecret] });
