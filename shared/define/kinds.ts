import type * as k8s from "@kubernetes/client-node";
import type { Kind, ObjectMeta } from "../kube/types.ts";
import type { InputMeta, Resource } from "./resource.ts";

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

function builtIn<T>(
  apiVersion: string,
  kind: string,
  plural: string,
  { scope = "Namespaced", status = true }: { scope?: Kind["scope"]; status?: boolean } = {},
): BuiltIn<T> {
  const [version = "", group = ""] = apiVersion.split("/").reverse();
  return Object.freeze({ group, version, kind, plural, scope, external: true, statusSubresource: status });
}

const RBAC = "rbac.authorization.k8s.io/v1";
const NETWORKING = "networking.k8s.io/v1";
const plain = { status: false };
const cluster = { scope: "Cluster" } as const;

/** The common built-in kinds. Describe any other with `defineResource({ external: true })`. */
export const kinds = {
  ConfigMap: builtIn<k8s.V1ConfigMap>("v1", "ConfigMap", "configmaps", plain),
  Namespace: builtIn<k8s.V1Namespace>("v1", "Namespace", "namespaces", cluster),
  Node: builtIn<k8s.V1Node>("v1", "Node", "nodes", cluster),
  PersistentVolume: builtIn<k8s.V1PersistentVolume>("v1", "PersistentVolume", "persistentvolumes", cluster),
  PersistentVolumeClaim: builtIn<k8s.V1PersistentVolumeClaim>("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
  Pod: builtIn<k8s.V1Pod>("v1", "Pod", "pods"),
  ResourceQuota: builtIn<k8s.V1ResourceQuota>("v1", "ResourceQuota", "resourcequotas"),
  Secret: builtIn<k8s.V1Secret>("v1", "Secret", "secrets", plain),
  Service: builtIn<k8s.V1Service>("v1", "Service", "services"),
  ServiceAccount: builtIn<k8s.V1ServiceAccount>("v1", "ServiceAccount", "serviceaccounts", plain),
  DaemonSet: builtIn<k8s.V1DaemonSet>("apps/v1", "DaemonSet", "daemonsets"),
  Deployment: builtIn<k8s.V1Deployment>("apps/v1", "Deployment", "deployments"),
  ReplicaSet: builtIn<k8s.V1ReplicaSet>("apps/v1", "ReplicaSet", "replicasets"),
  StatefulSet: builtIn<k8s.V1StatefulSet>("apps/v1", "StatefulSet", "statefulsets"),
  CronJob: builtIn<k8s.V1CronJob>("batch/v1", "CronJob", "cronjobs"),
  Job: builtIn<k8s.V1Job>("batch/v1", "Job", "jobs"),
  HorizontalPodAutoscaler: builtIn<k8s.V2HorizontalPodAutoscaler>(
    "autoscaling/v2",
    "HorizontalPodAutoscaler",
    "horizontalpodautoscalers",
  ),
  PodDisruptionBudget: builtIn<k8s.V1PodDisruptionBudget>("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
  Ingress: builtIn<k8s.V1Ingress>(NETWORKING, "Ingress", "ingresses"),
  NetworkPolicy: builtIn<k8s.V1NetworkPolicy>(NETWORKING, "NetworkPolicy", "networkpolicies", plain),
  Role: builtIn<k8s.V1Role>(RBAC, "Role", "roles", plain),
  RoleBinding: builtIn<k8s.V1RoleBinding>(RBAC, "RoleBinding", "rolebindings", plain),
  ClusterRole: builtIn<k8s.V1ClusterRole>(RBAC, "ClusterRole", "clusterroles", { ...cluster, ...plain }),
  ClusterRoleBinding: builtIn<k8s.V1ClusterRoleBinding>(RBAC, "ClusterRoleBinding", "clusterrolebindings", {
    ...cluster,
    ...plain,
  }),
} as const;
