import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startControlPlane } from "../../infra/local/control-plane.ts";
import { checkConnection } from "../../shared/kube/explain.ts";
import { base64, certificateChain, folder, kubeconfig, openWith, PROXIED_NAME } from "./loopback.ts";

test("a real API server is reached with only its intermediate CA, and not with another", async () => {
  const [ours, theirs] = await Promise.all([certificateChain("ours"), certificateChain("theirs")]);
  const dir = await folder({ cert: ours.leaf.cert + ours.intermediate.cert, key: ours.leaf.key });
  const apiServerArgs = [`--tls-sni-cert-key=${join(dir, "cert")},${join(dir, "key")}:${PROXIED_NAME}`];
  const plane = await startControlPlane({ controllerManager: false, apiServerArgs });
  onTestFinished(plane.stop);
  const trusting = ({ intermediate }) => {
    const cluster = { server: plane.server, "tls-server-name": PROXIED_NAME };
    return openWith(
      kubeconfig({ ...cluster, "certificate-authority-data": base64(intermediate.cert) }, { token: plane.token }),
    );
  };
  await checkConnection(await trusting(ours));
  await expect(checkConnection(await trusting(theirs))).rejects.toThrow(/TLS failed.*set certificate-authority/);
});
