import type { KubeObject } from "../../../shared/kube/types.ts";
import { isObject } from "../../../shared/util/json.ts";
import { valueAt } from "./health.ts";

export interface Manager {
  manager: string;
  /** When it last changed one of them. */
  time: string | undefined;
  /** Its fields of the status, such as `url` and `conditions[Ready]`. */
  fields: string[];
}

const keysOf = (fields: unknown): string[] => Object.keys(isObject(fields) ? fields : {}).filter((key) => key !== ".");

/** Who owns which field of the status, from `managedFields`. */
export function statusManagers({ metadata: { managedFields = [] } }: KubeObject): Manager[] {
  const statuses = managedFields.map(({ fieldsV1 }) => valueAt(fieldsV1, "f:status"));
  const managers = managedFields.map(({ manager = "", time }, index) => {
    const fields = keysOf(statuses[index]).flatMap((key) => {
      const inner = keysOf(valueAt(statuses[index], key));
      // The parts of a field are named only where that tells managers apart.
      const shared = statuses.filter((status) => valueAt(status, key)).length > 1;
      const listParts = inner.length > 0 && (shared || inner.every((part) => part.startsWith('k:{"type"')));
      return listParts ? inner.map((part) => key.slice(2) + stepOf(part)) : [key.slice(2)];
    });
    return { manager, time, fields };
  });
  return managers.filter(({ fields }) => fields.length > 0);
}

function stepOf(key: string): string {
  if (key.startsWith("f:")) return `.${key.slice(2)}`;
  const value: unknown = JSON.parse(key.slice(2));
  return `[${isObject(value) ? Object.values(value).join(",") : String(value)}]`;
}

export interface Finalizer {
  name: string;
  /** Who or what must act before it goes. */
  awaits: string;
}

const KNOWN = new Map([
  ["foregroundDeletion", "the deletion of its children"],
  ["orphan", "the garbage collector"],
  ["kubernetes", "the deletion of everything in it"],
  ["kubernetes.io/pvc-protection", "the end of the pods that use it"],
  ["kubernetes.io/pv-protection", "the deletion of its claim"],
  ["batch.kubernetes.io/job-tracking", "the Job controller"],
]);

export function finalizersOf(object: KubeObject): Finalizer[] {
  const { finalizers = [], managedFields = [] } = object.metadata;
  const inSpec = object.apiVersion === "v1" ? (valueAt(object.spec, "finalizers") as string[] | undefined) : undefined;
  return [...finalizers, ...(inSpec ?? [])].map((name) => {
    const [, app, controller] = /^kubelatch\.dev\/([^.]+)\.(.+)$/.exec(name) ?? [];
    if (app) return { name, awaits: `controller ${controller} of app ${app}` };
    const adder = managedFields.find(({ fieldsV1 }) =>
      valueAt(fieldsV1, "f:metadata", "f:finalizers", `v:${JSON.stringify(name)}`),
    )?.manager;
    return { name, awaits: KNOWN.get(name) ?? (adder ? `its controller (${adder} added it)` : "its controller") };
  });
}
