import type { ClientRequest, IncomingMessage } from "node:http";
import { LONGEST_TIMEOUT } from "../util/alarm.ts";
import { formatDuration } from "../util/duration.ts";
import { ConnectionError, isConnectionError } from "./errors.ts";
import { jsonLines } from "./reply.ts";

/** Calls `cancel` if the request is aborted or the transport closed. Returns a way to stop listening. */
export type OnCancel = (cancel: (reason: unknown) => void) => () => void;

/** One attempt at a request, from sending it to the end of its reply. The transport decides whether to try again. */
export class Exchange {
  /** Resolves with the reply's headers. */
  readonly response: Promise<IncomingMessage>;
  /** Whether it failed because the server had closed the kept-alive connection. */
  stale = false;
  readonly #request: ClientRequest;
  readonly #timer: NodeJS.Timeout;
  readonly #unlisten: () => void;
  #reject: (reason: unknown) => void = () => {};
  #failure: { reason: unknown } | undefined;
  #answered = false;

  constructor(request: ClientRequest, body: Buffer | undefined, timeout: number, onCancel: OnCancel) {
    this.#request = request;
    this.response = new Promise((resolve, reject) => {
      this.#reject = reject;
      request.on("response", (response) => {
        this.#answered = true;
        response.on("error", (error) => this.#fail(connectionFailed(error)));
        resolve(response.setEncoding("utf8"));
      });
    });
    request.on("error", (error: NodeJS.ErrnoException) => {
      const reset = error.code === "ECONNRESET" || error.code === "EPIPE";
      if (reset && request.reusedSocket && !this.#answered && !this.#failure) this.stale = true;
      this.#fail(connectionFailed(error));
    });
    const expire = (): void =>
      this.#fail(new ConnectionError(`no complete answer from the API server within ${formatDuration(timeout)}`));
    this.#timer = setTimeout(expire, Math.min(timeout, LONGEST_TIMEOUT));
    this.#unlisten = onCancel((reason) => this.#fail(reason));
    request.end(body);
  }

  text(response: IncomingMessage): Promise<string> {
    return new Promise((resolve, reject) => {
      if (this.#failure) return reject(this.#failure.reason);
      this.#reject = reject;
      let text = "";
      response.on("data", (chunk: string) => {
        text += chunk;
      });
      response.on("end", () => {
        this.#release();
        resolve(text);
      });
    });
  }

  lines(response: IncomingMessage): AsyncIterableIterator<unknown> {
    const lines = this.#lines(response);
    return {
      [Symbol.asyncIterator]() {
        return this;
      },
      next: () => lines.next(),
      // A generator that never started would skip its `finally`, and one that waits for a chunk would not return.
      return: () => {
        this.#fail(new ConnectionError("the stream was closed"));
        return lines.return(undefined);
      },
    };
  }

  async *#lines(response: IncomingMessage): AsyncGenerator<unknown> {
    try {
      for await (const line of jsonLines(response)) {
        if (this.#failure) break;
        yield line;
      }
    } catch (error) {
      this.#fail(isConnectionError(error) ? error : connectionFailed(error as Error));
    } finally {
      this.#release();
    }
    if (this.#failure) throw this.#failure.reason;
  }

  /** Rejects at once, since a request that still waits for a proxy's tunnel says nothing when it is destroyed. */
  #fail(reason: unknown): void {
    if (this.#failure) return;
    this.#failure = { reason };
    this.#release();
    this.#reject(reason);
    this.#request.destroy();
  }

  #release(): void {
    clearTimeout(this.#timer);
    this.#unlisten();
  }
}

function connectionFailed(cause: NodeJS.ErrnoException): ConnectionError {
  const why = cause.message.trim() || cause.code;
  return new ConnectionError(`the connection to the API server failed: ${why}`, { cause });
}

/** Node's code for what broke a connection, such as ECONNRESET. Empty for any other error. */
export function causeCode(error: unknown): string {
  if (!isConnectionError(error)) return "";
  return (error.cause as NodeJS.ErrnoException | undefined)?.code ?? "";
}
