import http from "node:http";
import net from "node:net";
import { join } from "node:path";
import { inspect } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { inClusterCredentials } from "../../shared/kube/credentials/in-cluster.ts";
import { proxyFor } from "../../shared/kube/credentials/proxy.ts";
import { checkConnection } from "../../shared/kube/explain.ts";
import { httpTransport } from "../../shared/kube/http-transport.ts";
import {
  base64,
  certificateChain,
  echoServer,
  failure,
  folder,
  GET,
  kubeconfig,
  listen,
  open,
  PROXIED_NAME,
} from "./loopback.ts";

const { intermediate, leaf } = await certificateChain();
const PROXY = "http://proxy.invalid:3128/";

/** The proxy that is chosen for `server`. Nothing is dialled. */
const chosen = (server: string, env: object) =>
  proxyFor({ value: { server }, file: "", label: "" }, new URL(server), env);

/** A server, and a proxy that leads to it whatever it is asked for, or that refuses with `status`. */
async function setUp(status = 200) {
  const server = await echoServer(leaf);
  const tunnels = [];
  const proxy = http.createServer().on("connect", (request, socket) => {
    tunnels.push([request.url, request.headers["proxy-authorization"]]);
    socket.write(`HTTP/1.1 ${status} Status\r\n\r\n`);
    if (status !== 200) return;
    const upstream = net.connect(Number(server.port), "127.0.0.1").on("error", () => socket.end());
    socket.pipe(upstream).pipe(socket);
  });
  async function connect(env: object, changes = {}) {
    const cluster = { server: `https://${PROXIED_NAME}`, "certificate-authority-data": base64(intermediate.cert) };
    const dir = await folder({ config: kubeconfig({ ...cluster, ...changes }) });
    return open({ kubeconfig: join(dir, "config"), env });
  }
  return { server, tunnels, connect, address: (await listen(proxy)).address };
}

test("HTTPS_PROXY leads to a name that only the proxy resolves, over one tunnel, with its password", async () => {
  const { server, tunnels, connect, address } = await setUp();
  const transport = await connect({ https_proxy: `me:p%40ss@${address}`, no_proxy: "other.invalid" });
  for (let i = 0; i < 3; i++) await transport.request(GET);
  expect(tunnels).toEqual([[`${PROXIED_NAME}:443`, `Basic ${btoa("me:p@ss")}`]]);
  expect(server.requests.map(({ headers }) => headers["proxy-authorization"])).toEqual([
    undefined,
    undefined,
    undefined,
  ]);
});

test("proxy-url wins over both variables", async () => {
  const [own, other] = [await setUp(), await setUp()];
  const env = { HTTPS_PROXY: other.address, NO_PROXY: "*" };
  await (await own.connect(env, { "proxy-url": `http://${own.address}` })).request(GET);
  expect([own.tunnels.length, other.tunnels.length]).toEqual([1, 0]);
});

test("a server on loopback, and a pod's own cluster, are reached directly", async () => {
  const { server, tunnels, connect, address } = await setUp();
  await (await connect({ HTTPS_PROXY: address }, { server: server.url })).request(GET);

  const env = { HTTPS_PROXY: address, KUBERNETES_SERVICE_HOST: PROXIED_NAME };
  const dir = await folder({ "ca.crt": intermediate.cert, token: "token" });
  const credentials = await inClusterCredentials(env, dir);
  // The server's address is replaced only now, so that no name is ever looked up.
  const transport = httpTransport({ ...credentials, server: server.url });
  onTestFinished(() => transport.close());
  await transport.request(GET);
  expect(tunnels).toEqual([]);
});

test("a proxy that refuses or is no URL is named, and its password is not", async () => {
  const { connect, address } = await setUp(407);
  const refused = await failure(checkConnection(await connect({ HTTPS_PROXY: `http://me:s3cr3t@${address}` })));
  expect(refused.message).toMatch(/407.*HTTPS_PROXY/);
  expect(inspect(refused, { depth: 9 })).not.toContain("s3cr3t");
  for (const HTTPS_PROXY of [`ftp://me:s3cr3t@${address}`, `http://me:s3cr3t%@${address}`, "me:s3cr3t@"]) {
    const error = await failure(connect({ HTTPS_PROXY }));
    expect(error).toMatchObject({
      name: "SetupError",
      message: expect.stringMatching(/^HTTPS_PROXY is not.*Write it as/),
    });
    expect(inspect(error)).not.toContain("s3cr3t");
  }
});

test.for([
  ["https://a.test", { HTTPS_PROXY: PROXY, https_proxy: "other.invalid" }, PROXY],
  ["https://a.test", { HTTPS_PROXY: "", https_proxy: "proxy.invalid:3128" }, PROXY],
  ["https://a.test", { HTTP_PROXY: PROXY, ALL_PROXY: PROXY }, undefined],
  ["http://a.test", { http_proxy: PROXY }, PROXY],
  ["http://a.test", { HTTPS_PROXY: PROXY }, undefined],
  ["https://a.test", { HTTPS_PROXY: PROXY, no_proxy: "a.test" }, undefined],
  ["https://a.test", { HTTPS_PROXY: PROXY, NO_PROXY: "b.test", no_proxy: "a.test" }, PROXY],
  ["https://a.test", { HTTPS_PROXY: "socks5://proxy.invalid:1080" }, "socks5h://proxy.invalid:1080"],
])("%s with %j goes through %s", ([server, env, proxy]) => {
  expect(chosen(server, env)).toBe(proxy);
});

test.for([
  [
    "",
    ["localhost:6443", "LOCALHOST", "127.0.0.1", "127.9.9.9:1", "[::1]:6443", "[::ffff:127.0.0.1]"],
    ["a.test", "a.test.", "10.0.0.1"],
  ],
  ["b.test, *", ["a.test", "10.0.0.1"], []],
  [" , A.Test ,", ["a.test", "api.A.test:6443"], ["aa.test", "a.test.other"]],
  [".a.test", ["api.a.test"], ["a.test"]],
  ["*.a.test", ["x.api.a.test"], ["a.test"]],
  ["a.test:6443", ["a.test:6443", "api.a.test:6443"], ["a.test", "a.test:16443"]],
  ["a.test:443", ["a.test"], ["a.test:6443"]],
  ["10.0.0.1", ["10.0.0.1:6443"], ["10.0.0.10", "110.0.0.1"]],
  ["10.0.0.1:6443", ["10.0.0.1:6443"], ["10.0.0.1"]],
  ["10.1.2.3/8", ["10.255.0.1:6443"], ["11.0.0.1", "a.test", "[fd00::1]"]],
  ["fd00::/8", ["[fd12::1]:6443"], ["[fe80::1]", "10.0.0.1"]],
  ["fd00:0::443", ["[fd00::443]"], ["[fd00::]"]],
  ["[fd00::1]:6443", ["[fd00::1]:6443"], ["[fd00::1]"]],
  ["10.0.0.0/99,10.0.0.0/x,0.1,/,:443,[", [], ["10.0.0.1", "a.test"]],
])("NO_PROXY=%j exempts %j and not %j", ([NO_PROXY, exempt, proxied]) => {
  const isExempt = (host) => chosen(`https://${host}`, { HTTPS_PROXY: PROXY, NO_PROXY }) === undefined;
  expect([...exempt, ...proxied].filter(isExempt)).toEqual(exempt);
});
