import { once } from "node:events";
import { createServer } from "node:http";
import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { kinds } from "../../shared/define/kinds.ts";
import { Api } from "../../shared/kube/api.ts";
import { connect } from "../../shared/kube/connect.ts";
import { api, cluster, createNamespace } from "../support/cluster.ts";
import { type FaultProxy, startProxy } from "../support/proxy.ts";

let proxy: FaultProxy;
let namespace: string;
beforeEach(async () => {
  [proxy, namespace] = await Promise.all([startProxy(), createNamespace()]);
});
afterEach(() => proxy.close());

const headers = { authorization: `Bearer ${cluster.token}`, "content-type": "application/json" };
const url = () => `${proxy.url}/api/v1/namespaces/${namespace}/configmaps`;
const post = (name, signal?) =>
  fetch(url(), { method: "POST", headers, body: JSON.stringify({ metadata: { name } }), signal });
const stored = (name) => api.get(kinds.ConfigMap, { namespace, name });

async function watch(query = "") {
  const reply = await fetch(`${url()}?watch=true&resourceVersion=0${query}`, { headers });
  const seen = { text: "", state: "open" };
  void (async () => {
    for await (const text of reply.body.pipeThrough(new TextDecoderStream())) seen.text += text;
    seen.state = "ended";
  })().catch(() => {
    seen.state = "cut";
  });
  return seen;
}

test("its kubeconfig leads to the API server, and each request is logged", async () => {
  const transport = await connect({ kubeconfig: proxy.kubeconfig });
  onTestFinished(() => transport.close());
  await new Api(transport).create(kinds.ConfigMap, namespace, { metadata: { name: "a" } }, "me");
  expect(proxy.requests.at(-1)).toMatchObject({
    method: "POST",
    path: `/api/v1/namespaces/${namespace}/configmaps`,
    query: { fieldManager: "me" },
    body: expect.stringContaining('"name":"a"'),
    isWatch: false,
    status: 201,
  });
});

test("it lends no credentials of its own", async () => {
  expect((await fetch(url())).status).toBe(403);
});

test("an answered or reset request never arrives, and one whose reply is lost does", async () => {
  let remove = proxy.use(() => ({ status: 429, body: { code: 429 }, headers: { "retry-after": "3" } }));
  const reply = await post("answered");
  expect([reply.status, reply.headers.get("retry-after"), await reply.json()]).toEqual([429, "3", { code: 429 }]);
  remove();
  remove = proxy.use(() => "reset");
  await expect(post("reset")).rejects.toThrow();
  remove();
  proxy.use(() => "lose-reply");
  await expect(post("lost")).rejects.toThrow();
  const names = (await api.list(kinds.ConfigMap, { namespace })).map((item) => item.metadata.name);
  expect(names).toEqual(["lost"]);
});

test("a held request lands after its caller has gone", async () => {
  const gate = new EventTarget();
  proxy.use(() => once(gate, "open").then(() => undefined));
  const caller = new AbortController();
  const sent = post("held", caller.signal);
  await expect.poll(() => proxy.requests.length).toBe(1);
  caller.abort();
  await expect(sent).rejects.toThrow();
  expect(await stored("held")).toBeUndefined();
  gate.dispatchEvent(new Event("open"));
  await expect.poll(() => stored("held")).toBeDefined();
});

test("a delayed stream is late and in order", async () => {
  proxy.use((request) => (request.isWatch ? { delayStream: 500 } : undefined));
  const seen = await watch();
  const start = Date.now();
  for (const name of ["first", "second", "third"]) await post(name);
  await expect.poll(() => seen.text).toContain("first");
  expect(Date.now() - start).toBeGreaterThanOrEqual(500);
  await expect.poll(() => seen.text).toMatch(/first.*second.*third/s);
});

test("a silenced watch gets neither events nor its close, until it is cut", async () => {
  const silenced = await watch("&timeoutSeconds=3");
  proxy.silenceWatches();
  await post("news");
  const later = await watch("&timeoutSeconds=4");
  await expect.poll(() => later).toEqual({ text: expect.stringContaining("news"), state: "ended" });
  expect(silenced).toEqual({ text: "", state: "open" });
  proxy.cutWatches();
  await expect.poll(() => silenced.state).toBe("cut");
});

test("it fronts a plain HTTP server, and reports a rule that threw", async () => {
  const echo = createServer((request, response) => request.pipe(response));
  await once(echo.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void echo.close());
  const plain = await startProxy({ target: `http://127.0.0.1:${echo.address().port}` });
  expect(await (await fetch(plain.url, { method: "POST", body: "héllo" })).text()).toBe("héllo");
  plain.use(() => Promise.reject(new Error("a mistake in the test")));
  await expect(fetch(plain.url)).rejects.toThrow();
  await expect(plain.close()).rejects.toThrow("a mistake in the test");
});
