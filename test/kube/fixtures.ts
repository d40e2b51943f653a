import net from "node:net";
import { onTestFinished } from "vitest";
import type { ConnectOptions } from "../../shared/kube/connect.ts";
import type { Transport } from "../../shared/kube/transport.ts";
import { api, cluster } from "../support/cluster.ts";
import { startProxy } from "../support/proxy.ts";
import { base64, kubeconfig, open } from "./loopback.ts";

export { base64, failure, folder, listen, open, openWith } from "./loopback.ts";

/** A kubeconfig for the shared cluster, with the given user and changes to the cluster. */
export function config(user: object = { token: cluster.token }, changes: object = {}) {
  const trust = { server: cluster.server, "certificate-authority-data": base64(cluster.ca) };
  return kubeconfig({ ...trust, ...changes }, user);
}

export async function throughProxy(options: ConnectOptions = {}) {
  const proxy = await startProxy();
  onTestFinished(() => proxy.close());
  return { proxy, transport: await open({ kubeconfig: proxy.kubeconfig, ...options }) };
}

export async function userInfo(transport: Transport) {
  const path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
  type Review = { status: { userInfo: { username: string; groups: string[] } } };
  return (await transport.request<Review>({ method: "POST", path, body: {} })).status.userInfo;
}

export const whoAmI = async (transport: Transport) => (await userInfo(transport)).username;

/** A new service account's name and token. */
export async function account(namespace: string, name: string) {
  const path = `/api/v1/namespaces/${namespace}/serviceaccounts`;
  await api.transport.request({ method: "POST", path, body: { metadata: { name } } });
  const request = { method: "POST", path: `${path}/${name}/token`, body: { spec: {} } } as const;
  const { status } = await api.transport.request<{ status: { token: string } }>(request);
  return { name: `system:serviceaccount:${namespace}:${name}`, token: status.token };
}

/** Joins a connection to the shared cluster's API server. */
export function forward(socket: NodeJS.ReadWriteStream) {
  const upstream = net.connect(Number(new URL(cluster.server).port), "127.0.0.1");
  upstream.on("error", () => socket.end());
  socket.on("close", () => upstream.destroy());
  socket.pipe(upstream).pipe(socket);
}
