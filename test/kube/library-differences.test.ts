// Each test shows one way in which @kubernetes/client-node differs from kubectl, and that kubelatch corrects it.
// When an upgrade of the library fails the first half of a test, that correction can go.
import { readFile } from "node:fs/promises";
import http from "node:http";
import https from "node:https";
import { delimiter, join } from "node:path";
import { text } from "node:stream/consumers";
import { KubeConfig } from "@kubernetes/client-node";
import { afterEach, expect, test, vi } from "vitest";
import { stringify } from "yaml";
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

afterEach(() => void vi.unstubAllEnvs());

const SECRET = "s3cr3t";
const pair = await certificate("server");

/** Sends one request with the library alone, and one with kubelatch. Each gives what the server saw, or its error. */
async function compare(files: Record<string, string>, names = ["config"]) {
  const dir = await folder(files);
  const list = names.map((name) => join(dir, name)).join(delimiter);
  async function withLibrary() {
    vi.stubEnv("KUBECONFIG", list);
    const config = new KubeConfig();
    config.loadFromDefault();
    const options = {};
    await config.applyToHTTPSOptions(options);
    const { server } = config.getCurrentCluster();
    const client = server.startsWith("http:") ? http : https;
    const response = await new Promise((resolve, reject) => client.get(server, options, resolve).on("error", reject));
    return JSON.parse(await text(response));
  }
  const withKubelatch = async () => (await open({ kubeconfig: list })).request(GET);
  const outcome = (promise) => promise.catch((error) => ({ error: error.message }));
  return { library: await outcome(withLibrary()), kubelatch: await outcome(withKubelatch()), dir };
}

/** The text of a kubeconfig for a new server. */
async function configFor(user?: object, changes: object = {}) {
  const { url } = await echoServer(pair);
  return kubeconfig({ server: url, "certificate-authority-data": base64(pair.cert), ...changes }, user);
}

const sent = (authorization: string) => ({ headers: { authorization: [authorization] } });
const failed = (pattern: RegExp | string) => ({ error: expect.stringMatching(pattern) });

test.for([
  ["a name is in both", stringify({ users: [{ name: "u", user: { token: "second" } }] }), /Duplicate user/],
  ["one is missing", undefined, /ENOENT/],
  ["one is empty", "", /undefined/],
  ["an unused cluster has no server", stringify({ clusters: [{ name: "other", cluster: {} }] }), /server is missing/],
  ["both set the current context", "current-context: other", /null/],
])("files are merged though %s", async ([, second, error]) => {
  const files = { config: await configFor(), ...(second !== undefined && { second }) };
  const result = await compare(files, ["config", "second"]);
  expect(result).toMatchObject({ library: failed(error), kubelatch: sent("Bearer token") });
});

test.for([
  ["a repeated key", (config) => `${config}current-context: x\n`, /duplicated mapping key/],
  ["an empty second document", (config) => `${config}---\n`, /single document/],
  ["a date as a name", (config) => config.replaceAll(/: x$/gm, ": 2026-01-01"), /null/],
  ["a server with no scheme", (config) => config.replace("https://", ""), /Invalid URL/],
])("%s is read", async ([, change, error]) => {
  const result = await compare({ config: change(await configFor()) });
  expect(result).toMatchObject({ library: failed(error), kubelatch: sent("Bearer token") });
});

test("a YAML merge is read by both", async () => {
  const config = (await configFor()).replace("token: token", "<<: { token: merged }");
  expect(await compare({ config })).toMatchObject({ library: sent("Bearer merged"), kubelatch: sent("Bearer merged") });
});

test("bad YAML is not quoted", async () => {
  const { library, kubelatch } = await compare({ config: `users:\n- user:\n    token: ${SECRET}: [` });
  expect(library.error).toContain(SECRET);
  expect(kubelatch.error).toMatch(/not valid YAML at line 3/);
  expect(kubelatch.error).not.toContain(SECRET);
});

test.for([
  ["tokenFile is read, and wins", { tokenFile: "token", token: "inline" }, sent("Bearer inline"), sent("Bearer file")],
  ["a token's line end is dropped", { token: "token\n" }, failed(/Invalid character/), sent("Bearer token")],
  ["a password may be absent", { username: "me" }, sent(`Basic ${btoa("me:undefined")}`), sent(`Basic ${btoa("me:")}`)],
  [
    "a token needs no plugin",
    { token: "t", exec: { apiVersion: "v1", command: "./absent" } },
    failed(/ENOENT/),
    sent("Bearer t"),
  ],
  [
    "a token needs no provider",
    { token: "t", "auth-provider": { name: "gcp", config: {} } },
    failed(/expired/),
    sent("Bearer t"),
  ],
  [
    "an unknown provider is not anonymous",
    { "auth-provider": { name: "other" } },
    { headers: {} },
    failed(/"other".*is unknown/),
  ],
  [
    "a certificate needs its key",
    { "client-certificate-data": base64(pair.cert) },
    { headers: {} },
    failed(/client-key.*matching pair/),
  ],
])("%s", async ([, user, library, kubelatch]) => {
  expect(await compare({ config: await configFor(user), token: "file\n" })).toMatchObject({ library, kubelatch });
});

test("all of an impersonation is sent, in UTF-8", async () => {
  const user = { as: "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": { "a/b": ["c"] } };
  const { library, kubelatch } = await compare({ config: await configFor(user) });
  const impersonation = ({ headers }) => Object.entries(headers).filter(([name]) => name.startsWith("impersonate"));
  expect(impersonation(library)).toEqual([["impersonate-user", ["zoë"]]]);
  expect(Object.fromEntries(impersonation(kubelatch))).toEqual({
    "impersonate-user": [Buffer.from("zoë").toString("latin1")],
    "impersonate-uid": ["7"],
    "impersonate-group": ["a", "b"],
    "impersonate-extra-a%2fb": ["c"],
  });
});

test("a context with no user still trusts its cluster's CA", async () => {
  const config = (await configFor()).replace(/ +user: u\n/, "");
  expect(await compare({ config })).toMatchObject({ library: failed(/self-signed/), kubelatch: { headers: {} } });
});

test("inline data wins over a path", async () => {
  const config = await configFor(undefined, { "certificate-authority": "absent" });
  expect(await compare({ config })).toMatchObject({ library: failed(/ENOENT/), kubelatch: sent("Bearer token") });
});

test("a CA is not silently ignored for insecure-skip-tls-verify", async () => {
  const config = await configFor(undefined, { "insecure-skip-tls-verify": true });
  expect(await compare({ config })).toMatchObject({ library: sent("Bearer token"), kubelatch: failed(/Remove one/) });
});

test("an intermediate CA is a trust anchor", async () => {
  const { intermediate, leaf } = await certificateChain();
  const { url } = await echoServer(leaf);
  const config = kubeconfig({ server: url, "certificate-authority-data": base64(intermediate.cert) });
  expect(await compare({ config })).toMatchObject({ library: failed(/issuer/), kubelatch: sent("Bearer token") });
});

test("plain HTTP is allowed", async () => {
  const { address } = await listen(http.createServer((_request, response) => response.end("ok")));
  const result = await compare({ config: kubeconfig({ server: `http://${address}` }) });
  expect(result).toMatchObject({ library: failed(/HTTP protocol is not allowed/), kubelatch: "ok" });
});

test("connections are kept alive", async () => {
  const { library, kubelatch } = await compare({ config: await configFor() });
  expect([library.headers.connection, kubelatch.headers.connection]).toEqual([["close"], ["keep-alive"]]);
});

test("an IPv6 server keeps its brackets in a proxy's CONNECT line", async () => {
  const targets = [];
  const proxy = http.createServer().on("connect", (request, socket) => {
    targets.push(request.url);
    socket.end("HTTP/1.1 403 Forbidden\r\n\r\n");
  });
  const { address } = await listen(proxy);
  await compare({ config: kubeconfig({ server: "https://[::1]:6443", "proxy-url": `http://${address}` }) });
  expect(targets).toEqual(["::1:6443", "[::1]:6443"]);
});

test("a proxy can have an IPv6 address", async ({ skip }) => {
  const proxy = http.createServer().on("connect", (_request, socket) => socket.end("HTTP/1.1 403 Forbidden\r\n\r\n"));
  const proxyUrl = `http://${(await listen(proxy)).address.replace("127.0.0.1", "[::ffff:127.0.0.1]")}`;
  const source = kubeconfig({ server: "https://127.0.0.1:1", "proxy-url": proxyUrl });
  const config = new KubeConfig();
  config.loadFromString(source);
  const options = {};
  await config.applyToHTTPSOptions(options);
  // The library hands this to the resolver as a name, so it is not dialled here.
  expect(options.agent.proxy.hostname).toBe("[::ffff:7f00:1]");

  const transport = await openWith(source);
  const { message } = await failure(transport.request(GET));
  skip(message.includes("EAFNOSUPPORT"), "this kernel has no IPv6");
  expect(message).toContain("403");
});

const exec = (command: string, args: string[] = []) => ({
  exec: { apiVersion: "client.authentication.k8s.io/v1", command, args },
});

test("a plugin's path is relative to the kubeconfig", async () => {
  const files = { config: await configFor(exec("./login")), login: `#!/bin/sh\necho '{"status":{"token":"t"}}'` };
  expect(await compare(files)).toMatchObject({ library: failed(/ENOENT/), kubelatch: sent("Bearer t") });
});

test("a plugin gets KUBERNETES_EXEC_INFO", async () => {
  const script = `const info = JSON.parse(process.env.KUBERNETES_EXEC_INFO ?? "{}");
    console.log(JSON.stringify({ status: { token: info.kind ?? "none" } }));`;
  const result = await compare({ config: await configFor(exec(process.execPath, ["-e", script])) });
  expect(result).toMatchObject({ library: sent("Bearer none"), kubelatch: sent("Bearer ExecCredential") });
});

test.for([`echo ${SECRET}`, `echo ${SECRET} >&2; exit 1`])(
  "what a plugin prints in `%s` stays out of the error",
  async (script) => {
    const { library, kubelatch } = await compare({ config: await configFor(exec("/bin/sh", ["-c", script])) });
    expect(library.error).toContain(SECRET);
    expect(kubelatch.error).toMatch(/Run it by hand/);
    expect(kubelatch.error).not.toContain(SECRET);
  },
);

test("a plugin's token with no expiry is kept, also when the certificate files are read again", async () => {
  const runs = join(await folder(), "runs");
  const user = exec("/bin/sh", ["-c", `printf x >> "${runs}"; echo '{"status":{"token":"t"}}'`]);
  const file = join(await folder({ config: await configFor(user) }), "config");
  const config = new KubeConfig();
  config.loadFromFile(file);
  for (let i = 0; i < 3; i++) await config.applyToHTTPSOptions({});
  expect(await readFile(runs, "utf8")).toBe("xxx");

  const transport = await open({ kubeconfig: file });
  for (let i = 0; i < 3; i++) {
    vi.setSystemTime(Date.now() + 60_000);
    await transport.request(GET);
  }
  vi.useRealTimers();
  expect(await readFile(runs, "utf8")).toBe("xxxx");
});

test("a missing certificate file names the setting to correct", async () => {
  const dir = await folder({ config: await configFor({ "client-certificate": "absent" }) });
  const error = await failure(open({ kubeconfig: join(dir, "config") }));
  expect(error).toMatchObject({
    name: "SetupError",
    message: expect.stringMatching(/ENOENT.*absent.*Correct.*client-certificate/),
  });
});
