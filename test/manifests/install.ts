import { execFileSync } from "node:child_process";
import { defineResource } from "kubelatch";
import { vi } from "vitest";
import { crdOf } from "../../infra/manifests/crd.ts";
import { toYaml } from "../../infra/manifests/yaml.ts";
import { pathOf } from "../../shared/kube/api.ts";
import { api, cluster, unique } from "../support/cluster.ts";

export function kubectl(args: string[], input?: string) {
  const options = { input, encoding: "utf8", maxBuffer: 2 ** 26 } as const;
  return execFileSync(cluster.kubectl, ["--kubeconfig", cluster.kubeconfig, ...args], options);
}

/** Installs a cluster-scoped kind as a user would: YAML through kubectl, with strict field validation. */
export async function install(schemas) {
  const group = `${unique("crd")}.example.com`;
  const resource = defineResource({ group, version: "v1", kind: "Probe", scope: "Cluster", ...schemas });
  kubectl(["create", "--validate=strict", "-f", "-"], toYaml([crdOf(resource)]));
  await vi.waitFor(() => api.list(resource), { timeout: 60_000 });
  return {
    resource,
    /** The object as it would be stored. An unknown field is an error. */
    admit: (fields) =>
      api.transport.request({
        method: "POST",
        path: pathOf(resource),
        query: { dryRun: "All", fieldValidation: "Strict" },
        body: { apiVersion: `${group}/v1`, kind: "Probe", metadata: { name: "probe" }, ...fields },
      }),
    remove: () =>
      api.transport.request({
        method: "DELETE",
        path: `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/probes.${group}`,
      }),
  };
}
