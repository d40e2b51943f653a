import { setMaxListeners } from "node:events";
import { setAlarm } from "../util/alarm.ts";
import { retry } from "../util/retry.ts";
import { messageOf, unicodeEscape } from "../util/text.ts";
import type { Credentials, Identity } from "./credentials/credentials.ts";
import { ConnectionError, isApiError } from "./errors.ts";
import { causeCode, Exchange, type OnCancel } from "./exchange.ts";
import { Pool } from "./pool.ts";
import { bodyOf, refusalOf } from "./reply.ts";
import { type ApiRequest, DEFAULT_TIMEOUT, type Transport } from "./transport.ts";

export interface TransportOptions {
  /** Told of every attempt as it ends, or of a stream as it is accepted. `"error"` means no complete reply. */
  onRequest?: ((info: { method: ApiRequest["method"]; code: number | "error"; seconds: number }) => void) | undefined;
}

const MAX_RETRIES = 5;
/** How long to wait after a 429 that has no Retry-After. */
const DEFAULT_WAIT = 1000;
/** A request that is told to wait longer fails instead, with `retryAfter` for its caller. */
const LONGEST_WAIT = 60_000;

/** A transport over one pool of kept-alive connections. */
export function httpTransport(credentials: Credentials, options: TransportOptions = {}): Transport {
  const pool = new Pool(credentials);
  const cancels = new Set<(reason: unknown) => void>();
  let closed: ConnectionError | undefined;
  let pausedUntil = 0;

  const cancellation =
    (signal: AbortSignal | undefined): OnCancel =>
    (cancel) => {
      const abort = (): void => cancel(signal?.reason);
      cancels.add(cancel);
      signal?.addEventListener("abort", abort);
      return () => {
        cancels.delete(cancel);
        signal?.removeEventListener("abort", abort);
      };
    };

  function checkOpen({ signal }: ApiRequest): void {
    signal?.throwIfAborted();
    if (closed) throw closed;
  }

  /** The identity to send, once `notBefore` and any pause have passed. */
  async function awaitTurn(request: ApiRequest, notBefore: number, onCancel: OnCancel): Promise<Identity> {
    for (;;) {
      checkOpen(request);
      const due = Math.max(notBefore, pausedUntil);
      if (Date.now() < due) {
        await waitUntil(due, onCancel);
        continue;
      }
      const pending = credentials.identity();
      const identity = pending instanceof Promise ? await waitFor(pending.catch(throwAsOutage), onCancel) : pending;
      if (Date.now() >= pausedUntil) return identity;
    }
  }

  async function receive(exchange: Exchange, { method }: ApiRequest, streaming: boolean): Promise<unknown> {
    const started = performance.now();
    let code: number | "error" = "error";
    try {
      const response = await exchange.response;
      const status = response.statusCode ?? 0;
      const accepted = status >= 200 && status < 300;
      const text = accepted && streaming ? "" : await exchange.text(response);
      code = status;
      if (!accepted) throw refusalOf(response, text);
      return streaming ? exchange.lines(response) : bodyOf(response, text);
    } finally {
      options.onRequest?.({ method, code, seconds: (performance.now() - started) / 1000 });
    }
  }

  /** A request is sent again only if it was refused or is a read, since a write with no reply may have happened. */
  async function send(request: ApiRequest, streaming: boolean): Promise<unknown> {
    // Any number of requests may share one signal.
    if (request.signal) setMaxListeners(0, request.signal);
    const onCancel = cancellation(request.signal);
    const body = request.body === undefined ? undefined : encode(request.body);
    let retries = 0;
    let notBefore = 0;
    let hasReconnected = false;
    let identity: Identity;
    let exchange: Exchange | undefined;
    let refused: { identity: Identity; error: unknown } | undefined;

    async function attempt(): Promise<unknown> {
      exchange = undefined;
      identity = await awaitTurn(request, notBefore, onCancel);
      if (refused && isSame(identity, refused.identity)) throw refused.error;
      request.beforeSend?.();
      checkOpen(request);
      exchange = new Exchange(pool.open(request, body, identity), body, request.timeout ?? DEFAULT_TIMEOUT, onCancel);
      return receive(exchange, request, streaming);
    }

    function shouldRetry(error: unknown): boolean {
      if (!exchange) return false;
      if (exchange.stale) {
        // When one idle connection is dead, the others usually are.
        pool.dropIdle();
        if (request.method !== "GET" || hasReconnected) return false;
        hasReconnected = true;
        return true;
      }
      if (!refused && mayBeRotated(error)) {
        refused = { identity, error };
        credentials.refresh(identity);
        return true;
      }
      const wait = waitAfter(error);
      if (wait === undefined) return false;
      notBefore = Date.now() + Math.min(wait, LONGEST_WAIT);
      if (isApiError(error, 429)) pausedUntil = Math.max(pausedUntil, notBefore);
      retries++;
      return wait <= LONGEST_WAIT && retries <= MAX_RETRIES;
    }

    // `awaitTurn` does the waiting, since a 429 to another request can lengthen it.
    return retry(attempt, { shouldRetry, delay: () => 0 });
  }

  return {
    server: credentials.server,
    request: <T>(request: ApiRequest) => send(request, false) as Promise<T>,
    stream: <T>(request: ApiRequest) => send(request, true) as Promise<AsyncIterable<T>>,
    close() {
      closed ??= new ConnectionError("the connection to the API server was closed");
      for (const cancel of cancels) cancel(closed);
      credentials.close();
      pool.close();
    },
  };
}

/** How long the server asked us to wait before trying again, if it did. */
function waitAfter(error: unknown): number | undefined {
  if (!isApiError(error)) return undefined;
  if (error.code === 429) return error.retryAfter ?? DEFAULT_WAIT;
  return error.code >= 500 ? error.retryAfter : undefined;
}

/** Whether newer credentials could help: the token was refused, or a certificate was before anything was sent. */
function mayBeRotated(error: unknown): boolean {
  return isApiError(error, 401) || /CERT|^UNABLE_TO_|UNKNOWN_CA/.test(causeCode(error));
}

function isSame(one: Identity, other: Identity): boolean {
  return one.authorization === other.authorization && one.cert === other.cert && one.ca === other.ca;
}

/** Credentials that cannot be fetched now may be later, so this is retried like any other outage. */
function throwAsOutage(cause: unknown): never {
  throw new ConnectionError(messageOf(cause), { cause });
}

function waitFor<T>(promise: Promise<T>, onCancel: OnCancel): Promise<T> {
  let unlisten: () => void;
  return new Promise<T>((resolve, reject) => {
    unlisten = onCancel(reject);
    promise.then(resolve, reject);
  }).finally(() => unlisten());
}

function waitUntil(due: number, onCancel: OnCancel): Promise<void> {
  let cancel: () => void;
  const elapsed = new Promise<void>((resolve) => {
    cancel = setAlarm(due, resolve);
  });
  return waitFor(elapsed, onCancel).finally(() => cancel());
}

/** The server reads an apply as YAML, which refuses or folds some characters that JSON leaves as they are. */
function encode(body: unknown): Buffer {
  return Buffer.from(JSON.stringify(body).replace(/[\x7f-\x9f\u2028\u2029\ufffe\uffff]/g, unicodeEscape));
}
