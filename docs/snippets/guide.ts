import { createHash } from "node:crypto";
import { defineApp, defineController, defineResource, kinds, podTemplate } from "kubelatch";
import * as z from "zod";

export const Worker = defineResource({
  group: "example.com",
  version: "v1",
  kind: "Worker",
  columns: [{ name: "Available", type: "integer", jsonPath: ".status.available" }],
  spec: z.object({
    replicas: z.int().min(0).default(1),
    config: z.string().describe("A ConfigMap. The pods restart when it changes."),
    template: podTemplate,
  }),
  status: z.object({ available: z.int() }),
});

export const worker = defineController({
  name: "worker",
  for: Worker,
  owns: [kinds.Deployment],
  watches: [{ resource: kinds.ConfigMap, names: ({ spec }) => [spec.config] }],
  async reconcile({ metadata, spec }, ctx) {
    const config = await ctx.get(kinds.ConfigMap, spec.config);
    if (!config) return { pending: { reason: "NoConfig", message: `there is no ConfigMap ${spec.config}` } };

    const content = JSON.stringify([config.data, config.binaryData]);
    const own = { "example.com/worker": metadata.name };
    const labels = { ...spec.template.metadata?.labels, ...own };
    const annotations = {
      ...spec.template.metadata?.annotations,
      "example.com/config": createHash("sha256").update(content).digest("hex"),
    };
    const deployment = await ctx.apply(kinds.Deployment, {
      metadata: { name: metadata.name },
      spec: {
        replicas: spec.replicas,
        selector: { matchLabels: own },
        template: { metadata: { labels, annotations }, spec: spec.template.spec },
      },
    });

    const { observedGeneration, replicas = 0, updatedReplicas = 0, availableReplicas = 0 } = deployment.status ?? {};
    const status = { available: availableReplicas };
    const settled = [replicas, updatedReplicas, availableReplicas].every((count) => count === spec.replicas);
    if (settled && observedGeneration === deployment.metadata.generation) return { status };
    return { status, pending: { reason: "RollingOut", message: "waiting for the Deployment" } };
  },
});

export default defineApp({ name: "workers", controllers: [worker] });
