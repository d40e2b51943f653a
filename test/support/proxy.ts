import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { inject } from "vitest";
import { writeKubeconfig } from "../../infra/local/components.ts";
import { makeScratch } from "../../infra/local/processes.ts";
import { pause } from "../../shared/util/alarm.ts";

/** A request as the proxy received it. */
export interface ProxyRequest {
  method: string;
  /** As sent, with no query. */
  path: string;
  query: Record<string, string>;
  headers: http.IncomingHttpHeaders;
  body: string;
  isWatch: boolean;
  /** The upstream's or a rule's answer, once there is one, even if the caller never gets it. */
  status?: number;
  /** When it arrived, in epoch milliseconds. */
  time: number;
}

export type Action =
  /** Answer without forwarding. A body that is not a string is sent as JSON. */
  | { status: number; body?: unknown; headers?: http.OutgoingHttpHeaders }
  /** Drop the connection without forwarding. */
  | "reset"
  /** Forward, and drop the connection when the upstream answers. */
  | "lose-reply"
  /** Pass on each chunk of the reply's body, and its end, this many milliseconds late. */
  | { delayStream: number };

/** Awaiting holds the request, which is still forwarded afterwards even if the caller has gone. */
export type Rule = (request: ProxyRequest) => Action | undefined | Promise<Action | undefined>;

export interface FaultProxy {
  url: string;
  /** The path of a kubeconfig that leads here. kubectl sends no token over plain HTTP, so it cannot use it. */
  kubeconfig: string;
  /** Every request so far, in order of arrival. */
  requests: ProxyRequest[];
  /** Rules are asked in the order they were added, and the first action wins. Returns the rule's remover. */
  use(rule: Rule): () => void;
  /** Drops the connection of every open watch. */
  cutWatches(): void;
  /** The watches open now stay open but forward nothing more, not even their close. */
  silenceWatches(): void;
  /** Rejects if a rule threw. */
  close(): Promise<void>;
}

export interface ProxyOptions {
  /** An HTTP or HTTPS origin. Like the rest, the shared cluster's unless given. */
  target?: string;
  ca?: string;
  /** The token in the kubeconfig. */
  token?: string;
}

interface Exchange {
  request: ProxyRequest;
  response: http.ServerResponse;
  silent: boolean;
}

/** Starts a plain HTTP proxy on loopback that logs requests and injects faults. */
export async function startProxy(options: ProxyOptions = {}): Promise<FaultProxy> {
  // A run of the unit tests has no cluster.
  const cluster = inject("cluster") ?? {};
  const { target = cluster.server, ca = cluster.ca, token = cluster.token } = options;
  const client = target.startsWith("https:") ? https : http;
  const agent = new client.Agent({ keepAlive: true, ca });
  const requests: ProxyRequest[] = [];
  const rules = new Set<{ rule: Rule }>();
  const watches = new Set<Exchange>();
  const thrown: unknown[] = [];

  async function handle(incoming: http.IncomingMessage, response: http.ServerResponse): Promise<void> {
    const body = await buffer(incoming).catch(() => undefined);
    if (!body) return;
    const request = describe(incoming, body);
    requests.push(request);
    let action: Action | undefined;
    for (const { rule } of [...rules]) action ??= await rule(request);

    if (action === "reset" || !server.listening) return void response.destroy();
    const exchange = { request, response, silent: false };
    if (typeof action === "object" && "status" in action) return answer(exchange, action);
    const headers = { ...incoming.headers, connection: "keep-alive" };
    const upstream = client.request(target, { method: request.method, path: incoming.url, headers, agent });
    relay(upstream, exchange, action);
    upstream.end(body);
    if (!request.isWatch) return;
    // A watch never ends by itself, so unlike other requests it is abandoned along with its caller.
    if (response.destroyed) return void upstream.destroy();
    watches.add(exchange);
    response.on("close", () => {
      watches.delete(exchange);
      upstream.destroy();
    });
  }

  // Idle connections are kept, since closing one as the caller reuses it would be a fault that no test asked for.
  const server = http.createServer({ keepAliveTimeout: 0 }, (incoming, response) => {
    handle(incoming, response).catch((error) => {
      thrown.push(error);
      response.destroy();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const scratch = await makeScratch(tmpdir(), "kubelatch-proxy-");
  const kubeconfig = join(scratch.path, "kubeconfig");
  await writeKubeconfig(kubeconfig, { server: url, token });

  return {
    url,
    kubeconfig,
    requests,
    use(rule) {
      const entry = { rule };
      rules.add(entry);
      return () => void rules.delete(entry);
    },
    cutWatches() {
      for (const watch of watches) watch.response.destroy();
    },
    silenceWatches() {
      for (const watch of watches) watch.silent = true;
    },
    async close() {
      server.close();
      server.closeAllConnections();
      agent.destroy();
      await scratch.remove();
      if (thrown.length > 0) throw thrown[0];
    },
  };
}

function describe(incoming: http.IncomingMessage, body: Buffer): ProxyRequest {
  const { method = "GET", url = "/", headers } = incoming;
  const [path = "/"] = url.split("?");
  const query = Object.fromEntries(new URLSearchParams(url.slice(path.length)));
  const isWatch = query.watch === "true" || query.watch === "1";
  return { method, path, query, headers, body: body.toString(), isWatch, time: Date.now() };
}

function answer({ request, response }: Exchange, { status, body, headers }: Extract<Action, { status: number }>): void {
  request.status = status;
  const isJson = body !== undefined && typeof body !== "string";
  response.setHeader("content-type", isJson ? "application/json" : "text/plain");
  response.writeHead(status, headers).end(isJson ? JSON.stringify(body) : body);
}

function relay(
  upstream: http.ClientRequest,
  exchange: Exchange,
  action?: "lose-reply" | { delayStream: number },
): void {
  const { request, response } = exchange;
  const delay = typeof action === "object" ? action.delayStream : 0;
  let steps = Promise.resolve();
  const pass = (step: () => void, wait = delay): void => {
    const due = Date.now() + wait;
    steps = steps.then(async () => {
      if (due > Date.now()) await pause(due - Date.now());
      if (!exchange.silent && !response.destroyed) step();
    });
  };
  const drop = (): void => pass(() => response.destroy());
  upstream.on("error", drop).on("response", (reply) => {
    request.status = reply.statusCode ?? 502;
    if (action === "lose-reply") response.destroy();
    const { connection: _connection, "keep-alive": _keepAlive, ...headers } = reply.headers;
    pass(() => response.writeHead(reply.statusCode ?? 502, headers).flushHeaders(), 0);
    reply.on("data", (chunk) => pass(() => response.write(chunk)));
    reply.on("end", () => pass(() => response.end())).on("error", drop);
  });
}
