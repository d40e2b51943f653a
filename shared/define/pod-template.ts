import type { V1PodSpec, V1PodTemplateSpec } from "@kubernetes/client-node";
import * as z from "zod";
import type { Wire } from "./kinds.ts";
import { keyedList } from "./markers.ts";

type Template = Wire<V1PodTemplateSpec>;
type Schema = z.ZodType<Template & { spec: Wire<V1PodSpec> }, Template>;

function build(): Schema {
  const texts = z.record(z.string(), z.string()).optional();
  const containers = keyedList(z.looseObject({ name: z.string().min(1) }), "name");
  const template: z.ZodType = z.looseObject({
    metadata: z.looseObject({ labels: texts, annotations: texts }).optional(),
    spec: z.looseObject({ containers: containers.min(1), initContainers: containers.optional() }),
  });
  return template.describe("A pod template, as in a Deployment.") as Schema;
}

/**
 * A pod template to embed in a spec. It requires named containers and keeps every other field, so the API server
 * checks the rest only when a pod or workload is made from it.
 *
 * @example
 * spec: z.object({ template: podTemplate })
 */
export const podTemplate: Schema = /* @__PURE__ */ build();
