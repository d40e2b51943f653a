import { rm, writeFile } from "node:fs/promises";
import http from "node:http";
import { join } from "node:path";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { inClusterCredentials } from "../../shared/kube/credentials/in-cluster.ts";
import { explainFailure } from "../../shared/kube/explain.ts";
import { httpTransport } from "../../shared/kube/http-transport.ts";
import {
  base64,
  certificate,
  certificateChain,
  echoServer,
  failure,
  folder,
  GET,
  kubeconfig,
  listen,
  open,
  openWith,
} from "./loopback.ts";

afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
});

const [ours, theirs] = await Promise.all([certificateChain("ours"), certificateChain("theirs")]);
const passTime = () => vi.setSystemTime(Date.now() + 11_000);

/** Each way to connect to `server`, trusting `ca`. Those that read a file have it as `ca.crt` in their `dir`. */
const CONNECT = {
  kubeconfig: (server, ca) =>
    openWith(kubeconfig({ server: server.url, "certificate-authority": "ca.crt" }), { "ca.crt": ca }),
  async "in-cluster"(server, ca) {
    const dir = await folder({ "ca.crt": ca, token: "token" });
    const env = { KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBERNETES_SERVICE_PORT: server.port };
    const transport = httpTransport(await inClusterCredentials(env, dir));
    onTestFinished(() => transport.close());
    return Object.assign(transport, { dir });
  },
  async EKS(server, ca) {
    const cluster = { endpoint: server.url, certificateAuthority: { data: base64(ca) } };
    const { address } = await listen(
      http.createServer((_request, response) => response.end(JSON.stringify({ cluster }))),
    );
    vi.stubEnv("AWS_PROFILE", undefined);
    return open({
      env: { LATCH_EKS_CLUSTER: "prod", AWS_REGION: "eu-west-1", AWS_ENDPOINT_URL_EKS: `http://${address}` },
    });
  },
};

describe.for(Object.keys(CONNECT))("%s", (way) => {
  test.for([
    ["only its own certificate", ours.leaf.cert],
    ["its whole chain", ours.leaf.cert + ours.intermediate.cert + ours.root.cert],
  ])("an intermediate CA is enough for a server that sends %s", async ([, cert]) => {
    const server = await echoServer({ ...ours.leaf, cert });
    for (const anchor of [ours.intermediate, ours.leaf]) await (await CONNECT[way](server, anchor.cert)).request(GET);
    expect(server.requests).toHaveLength(2);
  });

  test("an unrelated CA, a sibling or a namesake is refused before any request is sent", async () => {
    const server = await echoServer({ ...ours.leaf, cert: ours.leaf.cert + ours.intermediate.cert });
    const sibling = await certificate("sibling", { issuer: ours.root, isAuthority: true });
    const namesake = (await certificateChain("ours")).intermediate;
    for (const anchor of [theirs.intermediate, theirs.root, sibling, namesake]) {
      const error = await failure((await CONNECT[way](server, anchor.cert)).request(GET));
      expect(explainFailure(error)).toMatch(/^TLS failed/);
    }
    expect(server.requests).toEqual([]);
  });
});

describe.for(["kubeconfig", "in-cluster"])("%s: a rotated CA file", (way) => {
  async function connected() {
    const server = await echoServer(ours.leaf);
    const transport = await CONNECT[way](server, ours.intermediate.cert);
    await transport.request(GET);
    /** Gives the server another certificate, and waits until the client's connections to it are gone. */
    async function restart(pair) {
      server.server.setSecureContext(pair);
      await Promise.all(server.sockets.map((socket) => socket.destroy()));
      await transport.request(GET).catch(() => {});
    }
    return { server, transport, restart, file: join(transport.dir, "ca.crt") };
  }

  test("is read as soon as the server's new certificate is refused, and a write is sent once", async () => {
    const { server, transport, restart, file } = await connected();
    await restart(theirs.leaf);
    await expect(transport.request(GET)).rejects.toThrow("certificate");
    await writeFile(file, theirs.intermediate.cert);
    await transport.request({ method: "POST", path: "/api", body: {} });
    expect(server.requests).toHaveLength(2);
  });

  test("ends the trust in the old CA, on kept connections too", async () => {
    const { transport, file } = await connected();
    await writeFile(file, theirs.intermediate.cert);
    passTime();
    await expect(transport.request(GET)).rejects.toThrow("certificate");
  });

  test("is ignored while it is missing, empty or half written, and an unchanged one costs no connection", async () => {
    const { server, transport, file } = await connected();
    const half = ours.intermediate.cert.slice(0, 200);
    for (const text of [undefined, "", half, theirs.intermediate.cert + half, ours.intermediate.cert]) {
      await (text === undefined ? rm(file) : writeFile(file, text));
      passTime();
      await transport.request(GET);
    }
    expect(server.sockets).toHaveLength(1);
  });
});

test("a rotated client certificate is used once its key has been written too", async () => {
  const [server, ann, bob] = await Promise.all([echoServer(ours.leaf), certificate("ann"), certificate("bob")]);
  const cluster = { server: server.url, "certificate-authority-data": base64(ours.intermediate.cert) };
  const transport = await openWith(kubeconfig(cluster, { "client-certificate": "cert", "client-key": "key" }), ann);
  const steps = [
    ["cert", "", "ann"],
    ["cert", bob.cert, "ann"],
    ["key", "", "ann"],
    ["key", bob.key, "bob"],
  ];
  for (const [name, text, client] of steps) {
    await writeFile(join(transport.dir, name), text);
    passTime();
    expect(await transport.request(GET)).toMatchObject({ client });
  }
});
