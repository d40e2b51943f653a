import http from "node:http";
import https from "node:https";
import { checkServerIdentity, createSecureContext } from "node:tls";
import { urlToHttpOptions } from "node:url";
import { extend } from "../util/json.ts";
import type { Credentials, Identity } from "./credentials/credentials.ts";
import type { ApiRequest } from "./transport.ts";

/** Below the 60 s at which many load balancers drop an idle connection, so that a write seldom meets a dead one. */
const IDLE_TIMEOUT = 50_000;

/** The kept-alive connections to one API server. */
export class Pool {
  readonly #credentials: Credentials;
  readonly #target: http.RequestOptions;
  readonly #prefix: string;
  readonly #client: typeof http | typeof https;
  #agent: http.Agent | undefined;
  /** The identity that `#agent` was made for. */
  #identity: Identity | undefined;

  constructor(credentials: Credentials) {
    const url = new URL(credentials.server);
    const { protocol, hostname, port } = urlToHttpOptions(url);
    this.#credentials = credentials;
    this.#target = { protocol, hostname, port };
    this.#prefix = url.pathname.replace(/\/+$/, "");
    this.#client = protocol === "https:" ? https : http;
  }

  /** Starts a request, which the caller must end with `body`. */
  open(request: ApiRequest, body: Buffer | undefined, identity: Identity): http.ClientRequest {
    const headers: http.OutgoingHttpHeaders = {
      accept: request.accept ?? "application/json",
      "user-agent": "kubelatch",
      ...this.#credentials.headers,
    };
    if (identity.authorization) headers.authorization = identity.authorization;
    if (body) {
      headers["content-type"] = request.contentType ?? "application/json";
      // Node frames no body on a DELETE unless it is told the length.
      headers["content-length"] = body.length;
    }
    const path = this.#prefix + request.path + queryOf(request);
    const agent = this.#agentFor(identity);
    return this.#client.request(extend(this.#target, { method: request.method, path, headers, agent }));
  }

  /** Closes the connections that no request is using. */
  dropIdle(): void {
    for (const socket of Object.values(this.#agent?.freeSockets ?? {}).flat()) socket?.destroy();
  }

  close(): void {
    this.#agent?.destroy();
  }

  /** A connection keeps the certificates that it shook hands with, so new certificates need new connections. */
  #agentFor(identity: Identity): http.Agent {
    const { ca, cert, key } = identity;
    if (this.#agent && ca === this.#identity?.ca && cert === this.#identity?.cert) return this.#agent;
    this.dropIdle();
    if (this.#agent) this.#agent.maxFreeSockets = 0;

    const serverName = this.#credentials.serverName ?? String(this.#target.hostname);
    const options: https.AgentOptions = {
      // Go trusts any certificate that it is given as an authority. OpenSSL otherwise insists on a self-signed root.
      secureContext: createSecureContext({ ca, cert, key, allowPartialTrustChain: true }),
      // Inside a proxy's tunnel to an IP address, Node would check the certificate against the wrong name.
      checkServerIdentity: (_host, certificate) => checkServerIdentity(serverName, certificate),
      // Node names a connection's pool by these on every request. The secure context already holds them.
      ca: undefined,
      cert: undefined,
      key: undefined,
      timeout: IDLE_TIMEOUT,
    };
    // The agents of @kubernetes/client-node close each connection after one request, and take no other options.
    const agent = (identity.agent ?? new https.Agent()) as https.Agent;
    Object.assign(agent, { keepAlive: true, options: { ...agent.options, ...options, keepAlive: true } });
    this.#agent = agent;
    this.#identity = identity;
    return agent;
  }
}

function queryOf({ query }: ApiRequest): string {
  if (!query) return "";
  const params = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value !== undefined) params.append(name, String(value));
  return params.size > 0 ? `?${params}` : "";
}
