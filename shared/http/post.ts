import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { isObject, jsonOf } from "../util/json.ts";
import { messageOf, truncate } from "../util/text.ts";

export type Reply =
  | { status: number; headers: http.IncomingHttpHeaders; body: string }
  /** No whole answer came. Unless it `connected`, the server cannot have seen the request. */
  | { status?: undefined; error: string; connected: boolean };

/** Marks a refusal that a kubelatch host made before it began any work. */
export const NOT_STARTED_HEADER = "kubelatch-not-started";

const CONNECT_TIMEOUT = 10_000;

/**
 * One POST that follows no redirect and waits until `signal` aborts, where `fetch` would give up after 300 s. It has a
 * connection of its own: on a reused one, an idle server's close cannot be told from a crash in mid-request.
 */
export function post(url: URL, headers: Record<string, string>, body: string, signal: AbortSignal): Promise<Reply> {
  const secure = url.protocol === "https:";
  return new Promise((resolve) => {
    let connected = false;
    const request = (secure ? https : http).request(url, { method: "POST", headers, agent: false, signal });
    const slow = setTimeout(() => request.destroy(new Error("no connection within 10s")), CONNECT_TIMEOUT);
    const fail = (error: unknown): void => {
      clearTimeout(slow);
      const first = error instanceof AggregateError ? error.errors[0] : error;
      const cause = signal.aborted ? signal.reason : first;
      resolve({ error: messageOf(cause).trim(), connected });
    };
    request.on("socket", (socket) => {
      socket.once(secure ? "secureConnect" : "connect", () => {
        connected = true;
        clearTimeout(slow);
      });
    });
    request.on("response", (response) => {
      const { statusCode: status = 0, headers } = response;
      text(response).then((body) => resolve({ status, headers, body }), fail);
    });
    request.on("error", fail).end(body);
  });
}

/** The status, and the start of what a host or a proxy said with it. A proxy may quote the request's `secret`. */
export function describeAnswer({ status, body }: { status: number; body: string }, secret?: string): string {
  const json = jsonOf(body);
  const said = String((isObject(json) && (json.error ?? json.message ?? json.Message)) || body);
  const [line] = (secret ? said.replaceAll(secret, "[token]") : said).trim().split("\n", 1);
  return line ? `${status} (${truncate(line, 400)})` : `${status}`;
}
