import { once } from "node:events";
import { ConnectionError } from "../../shared/kube/errors.ts";
import type { ApiRequest, Transport } from "../../shared/kube/transport.ts";
import type { Lease } from "../../shared/reconcile/common/outcome.ts";

/** A fault that can be injected at a write. */
export type FaultType = "crash" | "lost reply";

/** Called just before each write is sent. Returns the fault to inject there, if any. */
export type FaultInjector = (write: string) => FaultType | undefined;

const RESOURCE_PATH = /^\/(?:api|apis\/[^/]+)\/[^/]+\/(?:namespaces\/[^/]+\/(?!status$))?(.*)$/;

/** Such as `PATCH sites/hello/status`. It leaves out the namespace, so it is the same in every run. */
function describeWrite({ method, path, body }: ApiRequest): string {
  const { metadata, reason } = (body ?? {}) as { metadata?: { name?: string }; reason?: string };
  const target = decodeURIComponent(RESOURCE_PATH.exec(path)?.[1] ?? path);
  if (method !== "POST") return `${method} ${target}`;
  // The path of a POST names no object. An event's name is random, so its reason stands in for it.
  const name = target === "events" ? reason : metadata?.name;
  return name ? `POST ${target}/${name}` : `POST ${target}`;
}

export const isEvent = (write: string): boolean => /^\w+ events\b/.test(write);

const never = (): Promise<never> => new Promise(() => {});

/** One pass's connection to the API server. It records the writes, and can simulate a crash of the process. */
export class PassConnection {
  readonly writes: string[] = [];
  readonly transport: Transport;
  readonly lease: Lease;
  /** Resolves after a crash, once the writes that were already in flight have been answered. */
  readonly crashed: Promise<undefined>;
  readonly #crash = new AbortController();
  readonly #sent: Promise<unknown>[] = [];

  constructor(inner: Transport, injectFault: FaultInjector | undefined) {
    const { signal } = this.#crash;
    this.lease = { signal, held: () => !signal.aborted };
    this.crashed = once(signal, "abort").then(async () => {
      await Promise.allSettled(this.#sent);
      return undefined;
    });
    this.transport = {
      server: inner.server,
      request: <T>(request: ApiRequest) => this.#send<T>(inner, request, injectFault),
      stream: (request) => inner.stream(request),
      close: () => {},
    };
  }

  /** A dead process runs no `catch` block, so after a crash a request neither fails nor succeeds. */
  async #send<T>(inner: Transport, request: ApiRequest, injectFault: FaultInjector | undefined): Promise<T> {
    const { signal } = this.#crash;
    const isWrite = request.method !== "GET" && !request.query?.dryRun;
    const write = isWrite && !signal.aborted ? describeWrite(request) : undefined;
    const fault = write ? injectFault?.(write) : undefined;
    if (fault === "crash") this.#crash.abort();
    if (signal.aborted) return never();
    if (write) this.writes.push(write);
    const reply = inner.request<T>(request);
    this.#sent.push(reply);
    await Promise.allSettled([reply]);
    if (signal.aborted) return never();
    if (fault) throw new ConnectionError(`the reply to ${write} was lost`);
    return reply;
  }
}
