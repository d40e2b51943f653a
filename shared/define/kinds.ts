import type * as k8s from "@kubernetes/client-node";
import type { Kind, ObjectMeta } from "../kube/types.ts";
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

function builtIn<T>(
  apiVersion: string,
  kind: string,
  { scope = "Namespaced", status = true }: { scope?: Kind["scope"]; status?: boolean } = {},
): BuiltIn<T> {
  const [version = "", group = ""] = apiVersion.split("/").reverse();
  return Object.freeze({
    group,
    version,
    kind,
    plural: pluralOf(kind),
    scope,
    external: true,
    statusSubresource: status,
  });
}

const RBAC = "rbac.authorization.k8s.io/v1";
const NETWORKING = "networking.k8s.io/v1";
const plain = { status: false };
const cluster = { scope: "Cluster" } as const;

/** The common built-in kinds. Describe any other with `defineResource({ external: true })`. */
export const kinds = {
  ConfigMap: builtIn<k8s.V1ConfigMap>("v1", "ConfigMap", plain),
  Namespace: builtIn<k8s.V1Namespace>("v1", "Namespace", cluster),
  Node: builtIn<k8s.V1Node>("v1", "Node", cluster),
  PersistentVolume: builtIn<k8s.V1PersistentVolume>("v1", "PersistentVolume", cluster),
  PersistentVolumeClaim: builtIn<k8s.V1PersistentVolumeClaim>("v1", "PersistentVolumeClaim"),
  Pod: builtIn<k8s.V1Pod>("v1", "Pod"),
  ResourceQuota: builtIn<k8s.V1ResourceQuota>("v1", "ResourceQuota"),
  Secret: builtIn<k8s.V1Secret>("v1", "Secret", plain),
  Service: builtIn<k8s.V1Service>("v1", "Service"),
  ServiceAccount: builtIn<k8s.V1ServiceAccount>("v1", "ServiceAccount", plain),
  DaemonSet: builtIn<k8s.V1DaemonSet>("apps/v1", "DaemonSet"),
  Deployment: builtIn<k8s.V1Deployment>("apps/v1", "Deployment"),
  ReplicaSet: builtIn<k8s.V1ReplicaSet>("apps/v1", "ReplicaSet"),
  StatefulSet: builtIn<k8s.V1StatefulSet>("apps/v1", "StatefulSet"),
  CronJob: builtIn<k8s.V1CronJob>("batch/v1", "CronJob"),
  Job: builtIn<k8s.V1Job>("batch/v1", "Job"),
  HorizontalPodAutoscaler: builtIn<k8s.V2HorizontalPodAutoscaler>("autoscaling/v2", "HorizontalPodAutoscaler"),
  PodDisruptionBudget: builtIn<k8s.V1PodDisruptionBudget>("policy/v1", "PodDisruptionBudget"),
  Ingress: builtIn<k8s.V1Ingress>(NETWORKING, "Ingress"),
  NetworkPolicy: builtIn<k8s.V1NetworkPolicy>(NETWORKING, "NetworkPolicy", plain),
  Role: builtIn<k8s.V1Role>(RBAC, "Role", plain),
  RoleBinding: builtIn<k8s.V1RoleBinding>(RBAC, "RoleBinding", plain),
  ClusterRole: builtIn<k8s.V1ClusterRole>(RBAC, "ClusterRole", { ...cluster, ...plain }),
  ClusterRoleBinding: builtIn<k8s.V1ClusterRoleBinding>(RBAC, "ClusterRoleBinding", {
    ...cluster,
    ...plain,
  }),
} as const;
