import { type App, ownResources } from "../../shared/define/app.ts";
import type { Resource } from "../../shared/define/resource.ts";
import { resourceName } from "../../shared/kube/types.ts";
import { toJson } from "../../shared/util/json.ts";
import { tryParse } from "./defaults.ts";
import { structuralOf } from "./schema.ts";
import { KEEP, withoutDefaults } from "./structural.ts";

/** The limits are those of Kubernetes' metav1.Condition. */
const CONDITIONS = {
  type: "array",
  description: "What the controllers last found. Ready is True once the object is as its spec asks.",
  "x-kubernetes-list-type": "map",
  "x-kubernetes-list-map-keys": ["type"],
  items: {
    type: "object",
    required: ["type", "status", "reason", "message", "lastTransitionTime"],
    properties: {
      type: {
        type: "string",
        description: "What the condition is about, in CamelCase.",
        maxLength: 316,
        pattern: String.raw`^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$`,
      },
      status: { type: "string", description: "Whether it holds.", enum: ["True", "False", "Unknown"] },
      reason: {
        type: "string",
        description: "Why, as a CamelCase word for programs.",
        minLength: 1,
        maxLength: 1024,
        pattern: "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$",
      },
      message: { type: "string", description: "Why, for people.", maxLength: 32768 },
      lastTransitionTime: { type: "string", description: "When its status last changed.", format: "date-time" },
      observedGeneration: { type: "integer", description: "The generation it describes.", format: "int64", minimum: 0 },
    },
  },
};

/** kstatus takes an object with no observedGeneration for finished, so a new one starts at -1. */
const OBSERVED_GENERATION = {
  type: "integer",
  description: "The generation that the last pass read, or -1 before the first pass.",
  format: "int64",
  default: -1,
};

const READY = '.status.conditions[?(@.type=="Ready")]';
const COLUMNS = [
  { name: "Ready", type: "string", jsonPath: `${READY}.status` },
  { name: "Reason", type: "string", jsonPath: `${READY}.reason` },
  { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
];

/** The CustomResourceDefinition of a resource. Throws a `SetupError` if its schemas cannot be made into one. */
export function crdOf(resource: Resource): object {
  const { group, version, kind, plural, scope } = resource;
  return toJson({
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: resourceName(resource) },
    spec: {
      group,
      names: { kind, listKind: `${kind}List`, plural, singular: kind.toLowerCase() },
      scope,
      versions: [
        {
          name: version,
          served: true,
          storage: true,
          subresources: { status: {} },
          additionalPrinterColumns: COLUMNS,
          schema: { openAPIV3Schema: rootOf(resource) },
        },
      ],
    },
  });
}

/** The CRDs of every resource that the app defines. */
export function crdsOf(app: App): object[] {
  return ownResources(app).map(crdOf);
}

function rootOf(resource: Resource): object {
  const spec = structuralOf(resource.kind, "spec", resource.spec);
  const mayBeEmpty = !resource.spec || (!spec.required && tryParse(resource.spec, {})?.success !== false);
  const fallback = spec.default ?? (mayBeEmpty ? {} : undefined);
  return {
    type: "object",
    required: fallback ? undefined : ["spec"],
    properties: {
      apiVersion: { type: "string" },
      kind: { type: "string" },
      metadata: { type: "object" },
      spec: { ...spec, default: fallback },
      status: statusOf(resource),
    },
  };
}

/**
 * No field is required, since a failed first pass writes only conditions and several managers share the status.
 * None has a default, since a status must read back as it was written for a settled object to stay silent.
 */
function statusOf(resource: Resource): object {
  const status = withoutDefaults(structuralOf(resource.kind, "status", resource.status));
  return {
    type: "object",
    description: status.description,
    default: { observedGeneration: OBSERVED_GENERATION.default },
    properties: { ...status.properties, observedGeneration: OBSERVED_GENERATION, conditions: CONDITIONS },
    [KEEP]: status[KEEP] ?? (status.additionalProperties && true),
  };
}
