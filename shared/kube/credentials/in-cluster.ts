import { readFile } from "node:fs/promises";
import { isIPv6 } from "node:net";
import { join } from "node:path";
import { SetupError } from "../../util/setup-error.ts";
import { printable } from "../../util/text.ts";
import {
  type Credentials,
  cachedIdentity,
  checkAuthority,
  keepLastGood,
  REREAD_INTERVAL,
  readText,
  tokenFile,
} from "./credentials.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";
const FIX = "Set automountServiceAccountToken: true on the pod, or set KUBECONFIG.";

/** The pod's own service account, as the kubelet mounts it in `directory`. */
export async function inClusterCredentials(env: NodeJS.ProcessEnv, directory = SERVICE_ACCOUNT): Promise<Credentials> {
  const host = env.KUBERNETES_SERVICE_HOST ?? "";
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${env.KUBERNETES_SERVICE_PORT || 443}`;
  if (!URL.canParse(server)) {
    throw new SetupError(
      `KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT give ${printable(server)}, which is not a URL. ` +
        "Correct them, or set KUBECONFIG.",
    );
  }
  const caFile = join(directory, "ca.crt");
  const readAuthority = keepLastGood(async (isReread) => {
    const ca = await readText(caFile, "the cluster's certificate authority", FIX);
    if (isReread) checkAuthority(ca, isReread, caFile);
    return ca;
  });
  const readToken = tokenFile(join(directory, "token"), FIX);
  // A pod with no service account is told so here, before the first request.
  await readAuthority();
  const identities = cachedIdentity(async () => ({
    ca: await readAuthority(),
    authorization: await readToken(),
    expiresAt: Date.now() + REREAD_INTERVAL,
  }));
  return { server, ...identities };
}

/** The namespace that this pod runs in, or `default` outside one. */
export async function podNamespace(): Promise<string> {
  return (await readFile(join(SERVICE_ACCOUNT, "namespace"), "utf8").catch(() => "")).trim() || "default";
}
