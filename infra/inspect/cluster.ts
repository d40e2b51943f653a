import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { Api } from "../../shared/kube/api.ts";
import { connect } from "../../shared/kube/connect.ts";
import { podNamespace } from "../../shared/kube/credentials/in-cluster.ts";
import { readContext } from "../../shared/kube/credentials/kubeconfig-files.ts";
import { checkConnection } from "../../shared/kube/explain.ts";
import { isDnsLabel } from "../../shared/kube/names.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import type { ClusterFlags } from "../terminal/flags.ts";

/** A cluster that has been reached, and the namespace from `-n` or the context. */
export interface Cluster {
  api: Api;
  namespace: string;
  /** The kubeconfig's context, or the server's URL where there is no kubeconfig. */
  context: string;
}

/** The kubeconfig that kubectl would read: the flag's, else KUBECONFIG's, else the one in the home folder. */
export function kubeconfigOf({ kubeconfig }: ClusterFlags): string | undefined {
  const home = join(homedir(), ".kube", "config");
  return kubeconfig || process.env.KUBECONFIG?.trim() || (existsSync(home) ? home : undefined);
}

/** Connects as kubectl would. Throws a `SetupError` unless the server answers and accepts the credentials. */
export async function openCluster(flags: ClusterFlags): Promise<Cluster> {
  const kubeconfig = kubeconfigOf(flags);
  const context = kubeconfig ? await readContext(kubeconfig, flags.context) : undefined;
  const namespace = flags.namespace ?? (context ? (context.namespace ?? "default") : await podNamespace());
  if (!isDnsLabel(namespace)) {
    throw new SetupError(`${JSON.stringify(namespace)} is not a legal namespace. Correct the context, or give -n.`);
  }
  const transport = await connect({ kubeconfig, context: flags.context });
  await checkConnection(transport);
  return { api: new Api(transport), namespace, context: context?.name ?? transport.server };
}
