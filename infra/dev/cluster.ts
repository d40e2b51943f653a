import { writeFile } from "node:fs/promises";
import { delimiter, join, resolve } from "node:path";
import { Api } from "../../shared/kube/api.ts";
import { connect } from "../../shared/kube/connect.ts";
import { kubeconfigOf, openCluster } from "../inspect/cluster.ts";
import { applyManifests } from "../local/apply.ts";
import type { ControlPlane } from "../local/control-plane.ts";
import type { ClusterFlags } from "../terminal/flags.ts";

export interface DevCluster {
  api: Api;
  /** Whether it is the user's own cluster. If not, `plane` is the local control plane that we started. */
  existing: boolean;
  plane?: ControlPlane;
  /** A value for KUBECONFIG that leads to it. */
  kubeconfig: string;
  /** The flags that point kubectl at it. */
  flags: string[];
  /** For objects that name none. */
  namespace: string;
  /** One line that says which it is. */
  title: string;
}

export async function localCluster(plane: ControlPlane, namespace = "default"): Promise<DevCluster> {
  const { kubeconfig } = plane;
  const api = new Api(await connect({ kubeconfig }));
  if (namespace !== "default")
    await applyManifests(api, [{ apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } }]);
  return {
    api,
    existing: false,
    plane,
    kubeconfig,
    namespace,
    flags: ["--kubeconfig", kubeconfig],
    title: `KUBECONFIG=${kubeconfig}`,
  };
}

/** The cluster that the flags name. A kubeconfig that only selects the context is written to `folder`. */
export async function existingCluster(flags: ClusterFlags, folder: string): Promise<DevCluster> {
  const { api, context, namespace } = await openCluster(flags);
  // The context is pinned, or a reload after `kubectl config use-context` would move to another cluster. The pin goes
  // at both ends, since kubectl uses the first file and @kubernetes/client-node the last.
  const pin = join(folder, "context.json");
  await writeFile(pin, JSON.stringify({ apiVersion: "v1", kind: "Config", "current-context": context }));
  return {
    api,
    existing: true,
    namespace,
    kubeconfig: [pin, kubeconfigOf(flags), pin].join(delimiter),
    flags: [...(flags.kubeconfig ? ["--kubeconfig", resolve(flags.kubeconfig)] : []), "--context", context],
    title: `Using context ${context} at ${api.transport.server}`,
  };
}
