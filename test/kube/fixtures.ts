import { once } from "node:events";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import net from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import { stringify } from "yaml";
import { type ConnectOptions, connect } from "../../shared/kube/connect.ts";
import type { Transport } from "../../shared/kube/transport.ts";
import { api, cluster } from "../support/cluster.ts";
import { startProxy } from "../support/proxy.ts";

export const base64 = (text: string) => Buffer.from(text).toString("base64");

/** A folder that lasts as long as the test. */
export async function folder(files: Record<string, string | Buffer> = {}) {
  const dir = await mkdtemp(join(tmpdir(), "kubelatch-kube-"));
  onTestFinished(() => rm(dir, { recursive: true, force: true }));
  for (const [name, content] of Object.entries(files)) {
    await mkdir(dirname(join(dir, name)), { recursive: true });
    await writeFile(join(dir, name), content, { mode: 0o700 });
  }
  return dir;
}

/** A kubeconfig for the shared cluster, with the given user and changes to the cluster. */
export function config(user: object = { token: cluster.token }, changes: object = {}) {
  const trust = { server: cluster.server, "certificate-authority-data": base64(cluster.ca) };
  return stringify({
    clusters: [{ name: "c", cluster: { ...trust, ...changes } }],
    users: [{ name: "u", user }],
    contexts: [{ name: "x", context: { cluster: "c", user: "u" } }],
    "current-context": "x",
  });
}

export async function open(options: ConnectOptions) {
  const transport = await connect({ env: {}, ...options });
  onTestFinished(() => transport.close());
  return transport;
}

/** Connects with a kubeconfig that is saved beside `files`. */
export async function openWith(text: string | Buffer, files: Record<string, string> = {}) {
  const dir = await folder({ ...files, config: text });
  return Object.assign(await open({ kubeconfig: join(dir, "config") }), { dir });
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

/** Listens on loopback until the test ends, and keeps every connection that it has accepted. */
export async function listen(server: net.Server) {
  const sockets: net.Socket[] = [];
  server.on("connection", (socket) => sockets.push(socket.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { address: `127.0.0.1:${(server.address() as net.AddressInfo).port}`, sockets };
}

/** Joins a connection to the shared cluster's API server. */
export function forward(socket: NodeJS.ReadWriteStream) {
  const upstream = net.connect(Number(new URL(cluster.server).port), "127.0.0.1");
  upstream.on("error", () => socket.end());
  socket.on("close", () => upstream.destroy());
  socket.pipe(upstream).pipe(socket);
}

/** What a promise rejects with. */
export function failure(promise: Promise<unknown>): Promise<Error> {
  return promise.then(
    () => Promise.reject(new Error("Expected a failure")),
    (error) => error,
  );
}
