import { once } from "node:events";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { Hono } from "hono";
import { generate } from "selfsigned";
import { kinds } from "../../shared/define/kinds.ts";
import type { Api } from "../../shared/kube/api.ts";
import { NODE_IP } from "./pod-status.ts";

export const SIMULATOR = "kubelatch-pod-simulator";

/** A container's log so far. */
export type LogSource = (container: { namespace: string; pod: string; container: string }) => string;

/** Registers a made-up Node, and answers the `pods/log` requests that the API server sends to its kubelet. */
export async function startKubelet(api: Api, name: string, logOf: LogSource): Promise<{ stop(): Promise<void> }> {
  const routes = new Hono().get("/containerLogs/:namespace/:pod/:container", (c) => {
    const { tailLines, limitBytes } = c.req.query();
    const lines = logOf(c.req.param()).split(/(?<=\n)/);
    const tail = tailLines ? lines.slice(Math.max(0, lines.length - Number(tailLines))) : lines;
    const bytes = new TextEncoder().encode(tail.join("")).slice(0, limitBytes ? Number(limitBytes) : undefined);
    return c.body(bytes, 200, { "content-type": "text/plain" });
  });
  // With no --kubelet-certificate-authority, the API server accepts any certificate.
  const pems = await generate([{ name: "commonName", value: "kubelet" }], { keyType: "ec", algorithm: "sha256" });
  const listener = getRequestListener(routes.fetch, { overrideGlobalObjects: false });
  const server = createServer({ key: pems.private, cert: pems.cert }, listener);
  await once(server.listen(0, NODE_IP), "listening");
  const close = (): void => server.close().closeAllConnections();

  const status = {
    addresses: [{ type: "InternalIP", address: NODE_IP }],
    daemonEndpoints: { kubeletEndpoint: { Port: (server.address() as AddressInfo).port } },
    conditions: [{ type: "Ready", status: "True", reason: "Simulated", message: "no container runs on this node" }],
  };
  try {
    await api.apply(kinds.Node, { name }, { metadata: { name } }, SIMULATOR);
    await api.patch(kinds.Node, { name, subresource: "status" }, { status }, SIMULATOR);
  } catch (error) {
    close();
    throw error;
  }
  return {
    async stop() {
      close();
      // The cluster may have gone first.
      await api.delete(kinds.Node, { name }).catch(() => {});
    },
  };
}
