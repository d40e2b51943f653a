import { defineController, defineResource, kinds } from "kubelatch";
import * as z from "zod";

export const Api = defineResource({
  group: "example.com",
  version: "v1",
  kind: "Api",
  spec: z.object({ image: z.string() }),
});

export const api = defineController({
  name: "api",
  for: Api,
  owns: [kinds.Deployment],
  async reconcile({ metadata: { name }, spec }, ctx) {
    const labels = { "example.com/api": name };
    const selector = { matchLabels: labels };
    const template = { metadata: { labels }, spec: { containers: [{ name: "api", image: spec.image }] } };
    const deployment = { metadata: { name }, spec: { replicas: 2, selector, template } };
    await ctx.apply(kinds.Deployment, deployment, { leave: ["spec.replicas"] });
  },
});
