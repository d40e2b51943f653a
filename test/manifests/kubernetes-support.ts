import { defineApp, defineController, kinds } from "kubelatch";
import { expect } from "vitest";
import * as z from "zod";
import { toYaml } from "../../infra/manifests/yaml.ts";
import { createNamespace } from "../support/cluster.ts";
import { kubectl } from "./install.ts";

export const image = "registry.example.com:5000/team/pages:1.0";
export const QUEUES = {
  queueUrl: "https://sqs.eu-west-1.amazonaws.com/123456789012/pages.fifo",
  timerQueueUrl: "https://sqs.eu-west-1.amazonaws.com/123456789012/pages-timers",
};

export const app = defineApp({
  name: "pages",
  controllers: [defineController({ name: "page", for: kinds.ConfigMap, reconcile() {} })],
  settings: z.object({ API_KEY: z.string(), REGION: z.string(), COLOUR: z.string().optional() }),
  deploy: { env: { GREETING: "$(HOME) $$ $5" }, secrets: ["API_KEY"] },
});

/** Each pod template, by the name of what holds it. */
export const podsOf = (objects) =>
  Object.fromEntries(objects.flatMap(({ metadata, spec }) => (spec.template ? [[metadata.name, spec.template]] : [])));

/** A container's variables: a value, or where it comes from. */
export const envOf = ({ spec }) =>
  Object.fromEntries(spec.containers[0].env.map(({ name, value, valueFrom }) => [name, value ?? valueFrom]));

export async function restrictedNamespace() {
  const namespace = await createNamespace();
  kubectl(["label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted"]);
  return namespace;
}

/** Has the API server check the objects strictly, and their pods too, as only pods are held to Pod Security. */
export function expectAdmitted(objects, namespace) {
  const pods = Object.entries(podsOf(objects)).map(([name, { metadata, spec }]) => {
    const { timeoutSeconds: _a, responseStartTimeoutSeconds: _b, containerConcurrency: _c, ...withoutKnative } = spec;
    return { apiVersion: "v1", kind: "Pod", metadata: { ...metadata, name, namespace }, spec: withoutKnative };
  });
  const flags = ["--server-side", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-o", "name"];
  const admitted = kubectl(["apply", ...flags, "-f", "-"], toYaml([...objects, ...pods]));
  expect(admitted.trim().split("\n")).toHaveLength(objects.length + pods.length);
}
