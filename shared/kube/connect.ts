import { SetupError } from "../util/setup-error.ts";
import type { Credentials } from "./credentials/credentials.ts";
import { inClusterCredentials } from "./credentials/in-cluster.ts";
import { httpTransport, type TransportOptions } from "./http-transport.ts";
import type { Transport } from "./transport.ts";

export interface ConnectOptions extends TransportOptions {
  /** Paths of kubeconfigs, listed as in KUBECONFIG. */
  kubeconfig?: string | undefined;
  /** The kubeconfig's current context unless given. */
  context?: string | undefined;
  /** `process.env` unless given. A credential plugin runs with it too. */
  env?: NodeJS.ProcessEnv | undefined;
}

/**
 * A transport to the cluster named by `kubeconfig`, else by KUBECONFIG, else by LATCH_EKS_CLUSTER, else the one that
 * this pod runs in.
 * ~/.kube/config is never assumed: a controller writes to whatever cluster it is pointed at.
 * Unusable credentials are a `SetupError`. Nothing is sent to the cluster yet; see `checkConnection`.
 */
export async function connect(options: ConnectOptions = {}): Promise<Transport> {
  const credentials = await findCredentials(options);
  await credentials.identity();
  return httpTransport(credentials, options);
}

async function findCredentials({ kubeconfig, context, env = process.env }: ConnectOptions): Promise<Credentials> {
  const list = kubeconfig || env.KUBECONFIG;
  if (list) {
    // Loaded on demand, so that a pod or a Lambda function does not load @kubernetes/client-node at start.
    const { kubeconfigCredentials } = await import("./credentials/kubeconfig.ts");
    return kubeconfigCredentials(list, context, env);
  }
  if (context) throw new SetupError("A context was named, but no kubeconfig. Set KUBECONFIG to the file that has it.");
  const eksCluster = env.LATCH_EKS_CLUSTER?.trim();
  if (eksCluster) return (await import("./credentials/eks.ts")).eksCredentials(eksCluster, env);
  if (env.KUBERNETES_SERVICE_HOST) return inClusterCredentials(env);
  throw new SetupError(
    "No cluster to connect to: KUBECONFIG is not set, and this is not a pod. " +
      "Set KUBECONFIG to a kubeconfig (such as ~/.kube/config), or use `kubelatch dev` for a local cluster.",
  );
}
