import { ConnectionError } from "../../shared/kube/errors.ts";
import type { ApiRequest, Transport } from "../../shared/kube/transport.ts";
import type { Lease } from "../../shared/reconcile/common/outcome.ts";

/** What goes wrong at a write. */
export type Mishap = "crash" | "lost reply";

/** Told of each write just before it is sent. */
export type Saboteur = (write: string) => Mishap | undefined;

const PATH = /^\/(?:api|apis\/[^/]+)\/[^/]+\/(?:namespaces\/[^/]+\/(?!status$))?(.*)$/;

/** Such as `PATCH sites/hello/status`. It leaves out the namespace, so it is the same in every run. */
function describeWrite({ method, path, body }: ApiRequest): string {
  const { metadata, reason } = (body ?? {}) as { metadata?: { name?: string }; reason?: string };
  const target = decodeURIComponent(PATH.exec(path)?.[1] ?? path);
  const name = method === "POST" ? (target === "events" ? reason : metadata?.name) : undefined;
  return `${method} ${target}${name ? `/${name}` : ""}`;
}

export const isEvent = (write: string): boolean => /^\w+ events\b/.test(write);

const never = (): Promise<never> => new Promise(() => {});

/** One pass's way to the API server. It records the writes, and can die as a process does. */
export class Line {
  readonly writes: string[] = [];
  readonly transport: Transport;
  readonly lease: Lease;
  /** Resolves after a crash, once the writes that were already on their way have landed. */
  readonly crashed: Promise<undefined>;
  readonly #death = new AbortController();
  readonly #sent: Promise<unknown>[] = [];

  constructor(inner: Transport, saboteur: Saboteur | undefined) {
    const { signal } = this.#death;
    this.lease = { signal, held: () => !signal.aborted };
    this.crashed = new Promise((resolve) => {
      signal.addEventListener("abort", () => Promise.allSettled(this.#sent).then(() => resolve(undefined)));
    });
    this.transport = {
      server: inner.server,
      request: <T>(request: ApiRequest) => this.#send<T>(inner, request, saboteur),
      stream: (request) => inner.stream(request),
      close: () => {},
    };
  }

  /** A dead process runs no `catch` block, so after a crash a request neither fails nor succeeds. */
  async #send<T>(inner: Transport, request: ApiRequest, saboteur: Saboteur | undefined): Promise<T> {
    const { signal } = this.#death;
    const isWrite = request.method !== "GET" && !request.query?.dryRun;
    const write = isWrite && !signal.aborted ? describeWrite(request) : undefined;
    const mishap = write && saboteur?.(write);
    if (mishap === "crash") this.#death.abort();
    if (signal.aborted) return never();
    if (write) this.writes.push(write);
    const reply = inner.request<T>(request);
    this.#sent.push(reply);
    await Promise.allSettled([reply]);
    if (signal.aborted) return never();
    if (mishap) throw new ConnectionError(`the reply to ${write} was lost`);
    return reply;
  }
}
