import { readFile } from "node:fs/promises";
import { isIPv6 } from "node:net";
import { join } from "node:path";
import { SetupError } from "../../util/setup-error.ts";
import { printable } from "../../util/text.ts";
import { type Credentials, readText, tokenFile } from "./credentials.ts";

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
  const ca = await readText(join(directory, "ca.crt"), "the cluster's certificate authority", FIX);
  return { server, tls: { ca }, ...tokenFile(join(directory, "token"), FIX) };
}

/** The namespace that this pod runs in, or `default` outside one. */
export async function podNamespace(): Promise<string> {
  return (await readFile(join(SERVICE_ACCOUNT, "namespace"), "utf8").catch(() => "")).trim() || "default";
}
