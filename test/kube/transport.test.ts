import { getEventListeners } from "node:events";
import net from "node:net";
import { expect, test, vi } from "vitest";
import { createNamespace } from "../support/cluster.ts";
import { config, failure, forward, listen, openWith, throughProxy, whoAmI } from "./fixtures.ts";

const GET = { method: "GET", path: "/api" } as const;
const never = () => new Promise<undefined>(() => {});
const busy = (status: number, seconds: number) => ({
  status,
  body: "Try later\n",
  headers: { "retry-after": seconds },
});

async function write() {
  const path = `/api/v1/namespaces/${await createNamespace()}/configmaps`;
  return { method: "POST", path, body: { metadata: { generateName: "a-" }, data: { text: "é😀" } } } as const;
}

test("requests share one connection, refused ones included", async () => {
  const { address, sockets } = await listen(net.createServer(forward));
  const transport = await openWith(config(undefined, { server: `https://${address}` }));
  for (let i = 0; i < 10; i++) {
    expect(await whoAmI(transport)).toBe("admin");
    await expect(transport.request({ method: "GET", path: "/api/v1/nothing" })).rejects.toMatchObject({ code: 404 });
  }
  expect(await transport.request({ method: "GET", path: "/livez" })).toBe("ok");
  expect(sockets).toHaveLength(1);
});

test("the deadline covers the reply's headers and its body", async () => {
  const { proxy, transport } = await throughProxy();
  for (const rule of [never, () => ({ delayStream: 5000 })]) {
    const remove = proxy.use(rule);
    const error = await failure(transport.request({ ...GET, timeout: 300 }));
    expect(error).toMatchObject({ name: "ConnectionError", message: expect.stringContaining("within 300ms") });
    remove();
  }
});

test("an abort rejects with its reason, and no request leaves a listener", async () => {
  const { proxy, transport } = await throughProxy();
  const abort = new AbortController();
  const request = { ...GET, signal: abort.signal };
  await Promise.all(Array.from({ length: 20 }, () => transport.request(request)));
  await failure(transport.request({ ...request, path: "/api/v1/nothing" }));
  expect(getEventListeners(abort.signal, "abort")).toEqual([]);
  proxy.use(never);
  const held = failure(transport.request(request));
  await expect.poll(() => proxy.requests.length).toBe(22);
  abort.abort("enough");
  expect(await held).toBe("enough");
  expect(await failure(transport.request(request))).toBe("enough");
  expect(getEventListeners(abort.signal, "abort")).toEqual([]);
  expect(proxy.requests).toHaveLength(22);
});

test.each([429, 503])("a %i with Retry-After is waited out, and beforeSend runs after the wait", async (status) => {
  const onRequest = vi.fn();
  const { proxy, transport } = await throughProxy({ onRequest });
  proxy.use(() => (proxy.requests.length === 1 ? busy(status, 1) : undefined));
  const times: number[] = [];
  const created = await transport.request({ ...(await write()), beforeSend: () => times.push(Date.now()) });
  expect(created).toMatchObject({ data: { text: "é😀" } });
  expect(times).toHaveLength(2);
  expect(times[1] - times[0]).toBeGreaterThanOrEqual(1000);
  expect(onRequest.mock.calls.map(([info]) => `${info.method} ${info.code}`)).toEqual([`POST ${status}`, "POST 201"]);
});

test("what beforeSend throws ends the request unsent", async () => {
  const { proxy, transport } = await throughProxy();
  const expired = new Error("lease expired");
  const beforeSend = () => {
    throw expired;
  };
  expect(await failure(transport.request({ ...GET, beforeSend }))).toBe(expired);
  expect(proxy.requests).toEqual([]);
});

test("a 429 pauses other requests too", async () => {
  const onRequest = vi.fn();
  const { proxy, transport } = await throughProxy({ onRequest });
  proxy.use(() => (proxy.requests.length === 1 ? { status: 429 } : undefined));
  const first = transport.request(GET);
  await expect.poll(() => onRequest).toHaveBeenCalled();
  await Promise.all([first, whoAmI(transport)]);
  const [refused, ...later] = proxy.requests;
  expect(later.map(({ time }) => time - refused.time >= 1000)).toEqual([true, true]);
});

test.each([
  ["a 429 that never clears", busy(429, 0), 6],
  ["a 503 that asks for an hour", busy(503, 3600), 1],
  ["a 500 with no Retry-After", { status: 500, body: "Try later" }, 1],
  ["a 409 with Retry-After", busy(409, 0), 1],
])("attempts at %s are bounded", async (_name, action, attempts) => {
  const { proxy, transport } = await throughProxy();
  proxy.use(() => action);
  expect(await failure(transport.request(GET))).toMatchObject({ code: action.status, message: "Try later" });
  expect(proxy.requests).toHaveLength(attempts);
});

test("a wait ends at an abort, or when the transport closes", async () => {
  const onRequest = vi.fn();
  const { proxy, transport } = await throughProxy({ onRequest });
  proxy.use(() => busy(429, 60));
  const abort = new AbortController();
  const aborted = failure(transport.request({ ...GET, signal: abort.signal }));
  await expect.poll(() => onRequest).toHaveBeenCalled();
  const closed = failure(transport.request(GET));
  abort.abort("enough");
  expect(await aborted).toBe("enough");
  transport.close();
  expect((await closed).name).toBe("ConnectionError");
  expect(proxy.requests).toHaveLength(1);
});

test("a read on a dead kept-alive connection is sent again, once", async () => {
  const { proxy, transport } = await throughProxy();
  await transport.request(GET);
  proxy.use(() => (proxy.requests.length === 2 || proxy.requests.length > 3 ? "reset" : undefined));
  expect(await transport.request(GET)).toMatchObject({ kind: "APIVersions" });
  expect((await failure(transport.request(GET))).name).toBe("ConnectionError");
  expect(proxy.requests).toHaveLength(5);
});

test("a write whose reply is lost is never sent again", async () => {
  const onRequest = vi.fn();
  const { proxy, transport } = await throughProxy({ onRequest });
  const request = await write();
  await transport.request(GET);
  proxy.use(({ method }) => (method === "POST" ? "lose-reply" : undefined));
  expect((await failure(transport.request(request))).name).toBe("ConnectionError");
  expect(onRequest).toHaveBeenLastCalledWith({ method: "POST", code: "error", seconds: expect.any(Number) });
  expect(await transport.request({ method: "GET", path: request.path })).toHaveProperty("items.length", 1);
});
