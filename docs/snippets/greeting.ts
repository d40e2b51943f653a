import { defineApp, defineController, defineResource, kinds } from "kubelatch";
import * as z from "zod";

const Greeting = defineResource({
  group: "example.com",
  version: "v1",
  kind: "Greeting",
  spec: z.object({ to: z.string().default("world") }),
  status: z.object({ configMap: z.string() }),
});

const greeting = defineController({
  name: "greeting",
  for: Greeting,
  owns: [kinds.ConfigMap],
  async reconcile({ metadata, spec }, ctx) {
    const child = await ctx.apply(kinds.ConfigMap, {
      metadata: { name: metadata.name },
      data: { text: `Hello, ${spec.to}` },
    });
    return { status: { configMap: child.metadata.name } };
  },
});

export default defineApp({ name: "greetings", controllers: [greeting] });
