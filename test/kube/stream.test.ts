import { getEventListeners, once } from "node:events";
import http from "node:http";
import net from "node:net";
import { expect, test } from "vitest";
import { kinds } from "../../shared/define/kinds.ts";
import { api, createNamespace } from "../support/cluster.ts";
import { config, failure, forward, listen, openWith, throughProxy } from "./fixtures.ts";

async function watch() {
  const namespace = await createNamespace();
  const path = `/api/v1/namespaces/${namespace}/configmaps`;
  return { namespace, request: { method: "GET", path, query: { watch: true, resourceVersion: "0" } } as const };
}

async function drain(lines: AsyncIterable<unknown>, into: unknown[] = []) {
  for await (const line of lines) into.push(line);
  return into;
}

/** A stream whose bytes the test writes. */
async function scripted() {
  const server = http.createServer((_request, response) => response.flushHeaders());
  const { address } = await listen(server);
  const transport = await openWith(config({}, { server: `http://${address}` }));
  const [[, response], lines] = await Promise.all([
    once(server, "request"),
    transport.stream({ method: "GET", path: "/", timeout: 120_000 }),
  ]);
  return { response: response as http.ServerResponse, lines };
}

test("a watch delivers large objects whole, and leaving it closes its connection", async () => {
  const { address, sockets } = await listen(net.createServer(forward));
  const transport = await openWith(config(undefined, { server: `https://${address}` }));
  const { namespace, request } = await watch();
  const { signal } = new AbortController();
  const lines = await transport.stream({ ...request, signal });
  const data = { text: "é€😀".repeat(50_000) };
  await api.create(kinds.ConfigMap, namespace, { metadata: { name: "a" }, data });
  let first: unknown;
  for await (first of lines) break;
  expect(first).toMatchObject({ type: "ADDED", object: { data } });
  await expect.poll(() => sockets.map((socket) => socket.destroyed)).toEqual([true]);
  expect(getEventListeners(signal, "abort")).toEqual([]);
});

test("a watch ends quietly only when the server ends it", async () => {
  const { proxy, transport } = await throughProxy();
  const { request } = await watch();
  const brief = { ...request, query: { ...request.query, timeoutSeconds: 1 } };
  expect(await drain(await transport.stream(brief))).toEqual([]);

  const late = await failure(transport.stream({ ...request, timeout: 500 }).then(drain));
  expect(late).toMatchObject({ name: "ConnectionError", message: expect.stringContaining("within 500ms") });

  const abort = new AbortController();
  const aborted = failure(drain(await transport.stream({ ...request, signal: abort.signal })));
  abort.abort("enough");
  expect(await aborted).toBe("enough");

  const cut = failure(drain(await transport.stream(request)));
  proxy.cutWatches();
  expect((await cut).message).toContain("connection to the API server failed");

  const unread = await transport.stream(request);
  transport.close();
  expect((await failure(drain(unread))).message).toContain("was closed");
});

test("a refused watch rejects before any line", async () => {
  const stream = api.transport.stream({ method: "GET", path: "/api/v1/nothing", query: { watch: true } });
  await expect(stream).rejects.toMatchObject({ name: "ApiError", code: 404 });
});

test("a character that is split between chunks survives", async () => {
  const { response, lines } = await scripted();
  const bytes = Buffer.from('1\n"😀"\n');
  const iterator = lines[Symbol.asyncIterator]();
  response.write(bytes.subarray(0, 5));
  expect((await iterator.next()).value).toBe(1);
  response.end(bytes.subarray(5));
  expect(await drain(lines)).toEqual(["😀"]);
});

test.each([
  ['1\n{"secret\n2\n', "the API server sent malformed JSON"],
  ['1\n{"secret', "the stream from the API server ended in the middle of a line"],
])("%j fails after its good lines", async (text, message) => {
  const { response, lines } = await scripted();
  response.end(text);
  const seen: unknown[] = [];
  expect(await failure(drain(lines, seen))).toMatchObject({ name: "ConnectionError", message });
  expect(seen).toEqual([1]);
});

test("a reader that stops holds the sender back, and loses nothing", async () => {
  const { response, lines } = await scripted();
  const line = `"${"x".repeat(1 << 20)}"\n`;
  for (let i = 0; i < 64; i++) response.write(line);
  response.end();
  await lines[Symbol.asyncIterator]().next();
  // Each round trip gives the event loop turns in which an eager reader would empty the socket.
  for (let i = 0; i < 100; i++) await api.transport.request({ method: "GET", path: "/version" });
  expect(response.writableFinished).toBe(false);
  expect(await drain(lines)).toHaveLength(63);
});
