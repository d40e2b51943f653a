import { Api } from "../../kube/api.ts";
import type { ApiRequest, Transport } from "../../kube/transport.ts";
import { type Lease, PassEnded } from "./outcome.ts";

/**
 * A stretch of a pass in which requests may go out. Code cannot be stopped, so one that hangs or outlives its pass
 * is cut off here instead: once the scope has ended or the lease has lapsed, nothing more is sent.
 */
export class Scope {
  readonly api: Api;
  readonly #lease: Lease;
  readonly #writes = new Set<Promise<unknown>>();
  readonly #deadline: number;
  readonly #late: () => Error;
  #ended: { reason: Error } | undefined;
  #interrupt: ((reason: Error) => void) | undefined;
  /** Made on demand: a signal costs more than the rest of a scope, and many scopes need none. */
  #aborter: AbortController | undefined;

  constructor(transport: Transport, lease: Lease, timeout: number, late: () => Error) {
    this.#lease = lease;
    this.#deadline = Date.now() + timeout;
    this.#late = late;
    this.api = new Api({
      server: transport.server,
      request: <T>(request: ApiRequest) => this.#send<T>(transport, request),
      stream: (request) => transport.stream({ ...request, signal: this.signal }),
      close: () => {},
    });
  }

  get signal(): AbortSignal {
    this.#aborter ??= new AbortController();
    if (this.#ended) this.#aborter.abort(this.#ended.reason);
    return this.#aborter.signal;
  }

  /** Ends the scope at once with `reason`, whatever the code inside it goes on to catch. */
  end(reason: Error): never {
    this.#stop(reason);
    throw reason;
  }

  /** Settles as `work` does or when the scope ends, but never while a write is on its way. */
  async run<T>(work: () => T | Promise<T>): Promise<T> {
    const lose = (): void => this.#stop(lost());
    const timer = setTimeout(() => this.#stop(this.#late()), this.#deadline - Date.now());
    this.#lease.signal.addEventListener("abort", lose);
    try {
      return await new Promise<T>((resolve, reject) => {
        this.#interrupt = reject;
        this.#check();
        Promise.resolve(work()).then(resolve, reject);
      });
    } finally {
      clearTimeout(timer);
      this.#lease.signal.removeEventListener("abort", lose);
      this.#stop(FINISHED);
      if (this.#writes.size > 0) await Promise.allSettled(this.#writes);
    }
  }

  #stop(reason: Error): void {
    if (this.#ended) return;
    this.#ended = { reason };
    this.#interrupt?.(reason);
    this.#aborter?.abort(reason);
  }

  #check(): void {
    if (this.#ended) throw this.#ended.reason;
    if (!this.#lease.held()) this.end(lost());
    if (Date.now() > this.#deadline) this.end(this.#late());
  }

  async #send<T>(transport: Transport, request: ApiRequest): Promise<T> {
    this.#check();
    if (request.method === "GET") return transport.request<T>({ ...request, signal: this.signal });
    // Aborting a write would not recall it, and it could then land after the next pass had read.
    const { deadline } = this.#lease;
    const timeout = deadline === undefined ? undefined : Math.max(Math.min(deadline - Date.now(), 30_000), 1);
    const write = transport.request<T>({ ...request, timeout, beforeSend: () => this.#check() });
    this.#writes.add(write);
    return write.finally(() => this.#writes.delete(write));
  }
}

const FINISHED = new Error("this pass has ended: await every ctx call before reconcile returns");
const lost = (): Error => new PassEnded("again", "the pass lost its hold on the key");
