// Helpers for connection tests that need no cluster.
import { once } from "node:events";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import https from "node:https";
import type net from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { generate } from "selfsigned";
import { onTestFinished } from "vitest";
import { stringify } from "yaml";
import { type ConnectOptions, connect } from "../../shared/kube/connect.ts";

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

/** What a promise rejects with. */
export function failure(promise: Promise<unknown>): Promise<Error> {
  return promise.then(
    () => Promise.reject(new Error("Expected a failure")),
    (error) => error,
  );
}

/** The text of a kubeconfig with one context. */
export function kubeconfig(cluster: object, user: object = { token: "token" }) {
  return stringify({
    clusters: [{ name: "c", cluster }],
    users: [{ name: "u", user }],
    contexts: [{ name: "x", context: { cluster: "c", user: "u" } }],
    "current-context": "x",
  });
}

/** A name that no resolver knows, so that only a test's own proxy can reach it. */
export const PROXIED_NAME = "api.cluster.invalid";

/** A certificate and its key. It is self-signed unless it has an `issuer`. */
export async function certificate(name: string, { issuer = undefined, isAuthority = false } = {}) {
  const altNames = [
    { type: 7, ip: "127.0.0.1" },
    { type: 2, value: PROXIED_NAME },
  ];
  const extension = isAuthority ? { name: "basicConstraints", cA: true } : { name: "subjectAltName", altNames };
  const options = { keyType: "ec", algorithm: "sha256", ca: issuer, extensions: [extension] };
  const pems = await generate([{ name: "commonName", value: name }], options);
  return { cert: `${pems.cert.trim()}\n`, key: pems.private };
}

/** A root authority, an intermediate one, and a server certificate that the intermediate has signed. */
export async function certificateChain(name = "cluster") {
  const root = await certificate(`${name} root`, { isAuthority: true });
  const intermediate = await certificate(`${name} intermediate`, { issuer: root, isAuthority: true });
  return { root, intermediate, leaf: await certificate(name, { issuer: intermediate }) };
}

/** An HTTPS server that answers each request with its headers and the name on its client certificate. */
export async function echoServer(pair: { cert: string; key: string }) {
  const requests = [];
  const server = https.createServer({ ...pair, requestCert: true, rejectUnauthorized: false }, (request, response) => {
    const seen = { headers: request.headersDistinct, client: request.socket.getPeerCertificate().subject?.CN };
    requests.push(seen);
    response.setHeader("content-type", "application/json").end(JSON.stringify(seen));
  });
  const { address, sockets } = await listen(server);
  return { server, requests, sockets, url: `https://${address}`, port: address.split(":")[1] };
}

export const GET = { method: "GET", path: "/api" } as const;
