import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { Hono } from "hono";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { listen } from "../../shared/http/listen.ts";

afterEach(() => void vi.restoreAllMocks());

async function start(host = "127.0.0.1", routes = new Hono().get("/", (c) => c.text("ok"))) {
  const server = await listen(routes, host, 0);
  onTestFinished(() => server.close());
  return server;
}

/**
 * Replaces the two system calls that bind a socket, so that a wildcard address is noted but only loopback is bound.
 * Without `hasIPv6`, binding fails as it does on a kernel with no IPv6.
 */
async function fakeKernel({ hasIPv6 }) {
  const probe = net.createServer();
  await once(probe.listen(0, "127.0.0.1"), "listening");
  const tcp = Object.getPrototypeOf(probe._handle);
  probe.close();
  const { bind } = tcp;
  const bound = [];
  function bindLoopback(address, port, flags = 0) {
    bound.push({ address, ipv6Only: Boolean(flags & 1) });
    return bind.call(this, "127.0.0.1", port);
  }
  const EAFNOSUPPORT = -97;
  vi.spyOn(tcp, "bind").mockImplementation(bindLoopback);
  vi.spyOn(tcp, "bind6").mockImplementation(hasIPv6 ? bindLoopback : () => EAFNOSUPPORT);
  return bound;
}

test.for([
  ["::", true, "::"],
  ["::", false, "0.0.0.0"],
  ["0.0.0.0", true, "0.0.0.0"],
])("the host %s, where IPv6 is %s, binds %s and answers on IPv4", async ([host, hasIPv6, address]) => {
  const bound = await fakeKernel({ hasIPv6 });
  const { port } = await start(host);
  expect(bound).toEqual([{ address, ipv6Only: false }]);
  expect(await (await fetch(`http://127.0.0.1:${port}`)).text()).toBe("ok");
});

test("an idle connection outlasts the 90 s of Knative's proxy, whether or not it has been used", async () => {
  const listening = vi.spyOn(http.Server.prototype, "listen");
  const { port } = await start();
  const server = listening.mock.contexts[0];
  const [[socket], [response]] = await Promise.all([
    once(server, "connection"),
    once(http.get({ host: "127.0.0.1", port }), "response"),
  ]);
  await once(response.resume(), "end");
  expect(Number(/timeout=(\d+)/.exec(response.headers["keep-alive"])[1])).toBeGreaterThan(95);
  expect(socket.timeout).toBeGreaterThan(95_000);
  expect(server.headersTimeout).toBeGreaterThan(95_000);
});

test("stopping waits for a request in progress, and for no idle connection", { timeout: 30_000 }, async () => {
  let answer: (text: string) => void;
  const waitForAnswer = () =>
    new Promise<string>((resolve) => {
      answer = resolve;
    });
  const routes = new Hono().get("/", (c) => c.text("ok")).get("/slow", async (c) => c.text(await waitForAnswer()));
  const server = await start("127.0.0.1", routes);
  const [unused, used] = [net.connect(server.port, "127.0.0.1"), net.connect(server.port, "127.0.0.1")];
  used.write("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
  await once(used, "data");
  const slow = fetch(`http://127.0.0.1:${server.port}/slow`);
  await expect.poll(() => answer).toBeDefined();

  const closed = server.close();
  await Promise.all([once(unused.resume(), "close"), once(used.resume(), "close")]);
  answer("late");
  expect(await (await slow).text()).toBe("late");
  await closed;
});
