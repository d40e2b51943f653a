import type * as k8s from "@kubernetes/client-node";
import type { Kind, ObjectMeta } from "../kube/types.ts";
import { mapFields } from "../util/json.ts";
import { type InputMeta, pluralOf, type Resource } from "./resource.ts";

type WireKey<K> = K extends `_${infer Name}` ? Name : K;

/** A client-node model as it is on the wire: timestamps are strings, and reserved words have no underscore. */
export type Wire<T> = T extends Date
  ? string
  : T extends readonly (infer Item)[]
    ? Wire<Item>[]
    : T extends object
      ? { [K in keyof T as WireKey<K>]: Wire<T[K]> }
      : T;

type Body<T> = Omit<Wire<T>, "apiVersion" | "kind" | "metadata">;

export type BuiltIn<T> = Resource<
  { apiVersion: string; kind: string; metadata: ObjectMeta } & Body<T>,
  { metadata: InputMeta } & Omit<Body<T>, "status">,
  "status" extends keyof T ? Partial<Wire<NonNullable<T["status"]>>> : never
>;

/** A built-in kind that lacks only its names, which `named` gives it. */
function builtIn<T>(
  apiVersion: string,
  { scope = "Namespaced", status = true }: { scope?: Kind["scope"]; status?: boolean } = {},
): BuiltIn<T> {
  const [version = "", group = ""] = apiVersion.split("/").reverse();
  return { group, version, scope, external: true, statusSubresource: status } as BuiltIn<T>;
}

/** Names each kind after its key. */
function named<T extends Record<string, Resource>>(byKind: T): Readonly<T> {
  return mapFields(byKind, (rest, kind) => Object.freeze({ ...(rest as Resource), kind, plural: pluralOf(kind) })) as T;
}

const RBAC = "rbac.authorization.k8s.io/v1";
const NETWORKING = "networking.k8s.io/v1";
const plain = { status: false };
const cluster = { scope: "Cluster" } as const;

/** The common built-in kinds. Describe any other with `defineResource({ external: true })`. */
export const kinds = named({
  ConfigMap: builtIn<k8s.V1ConfigMap>("v1", plain),
  Namespace: builtIn<k8s.V1Namespace>("v1", cluster),
  Node: builtIn<k8s.V1Node>("v1", cluster),
  PersistentVolume: builtIn<k8s.V1PersistentVolume>("v1", cluster),
  PersistentVolumeClaim: builtIn<k8s.V1PersistentVolumeClaim>("v1"),
  Pod: builtIn<k8s.V1Pod>("v1"),
  ResourceQuota: builtIn<k8s.V1ResourceQuota>("v1"),
  Secret: builtIn<k8s.V1Secret>("v1", plain),
  Service: builtIn<k8s.V1Service>("v1"),
  ServiceAccount: builtIn<k8s.V1ServiceAccount>("v1", plain),
  DaemonSet: builtIn<k8s.V1DaemonSet>("apps/v1"),
  Deployment: builtIn<k8s.V1Deployment>("apps/v1"),
  ReplicaSet: builtIn<k8s.V1ReplicaSet>("apps/v1"),
  StatefulSet: builtIn<k8s.V1StatefulSet>("apps/v1"),
  CronJob: builtIn<k8s.V1CronJob>("batch/v1"),
  Job: builtIn<k8s.V1Job>("batch/v1"),
  HorizontalPodAutoscaler: builtIn<k8s.V2HorizontalPodAutoscaler>("autoscaling/v2"),
  PodDisruptionBudget: builtIn<k8s.V1PodDisruptionBudget>("policy/v1"),
  Ingress: builtIn<k8s.V1Ingress>(NETWORKING),
  NetworkPolicy: builtIn<k8s.V1NetworkPolicy>(NETWORKING, plain),
  Role: builtIn<k8s.V1Role>(RBAC, plain),
  RoleBinding: builtIn<k8s.V1RoleBinding>(RBAC, plain),
  ClusterRole: builtIn<k8s.V1ClusterRole>(RBAC, { ...cluster, ...plain }),
  ClusterRoleBinding: builtIn<k8s.V1ClusterRoleBinding>(RBAC, {
    ...cluster,
    ...plain,
  }),
});
