import type { Logger } from "../define/context.ts";
import { type Api, metadataOnly, pathOf } from "../kube/api.ts";
import { ApiError, isApiError } from "../kube/errors.ts";
import { explainFailure } from "../kube/explain.ts";
import { apiVersionOf, type Kind, type ObjectMeta, resourceName } from "../kube/types.ts";
import { pause, retryDelay } from "../util/alarm.ts";

/** Marks a checkpoint. Its own write must not move a stream's position, or there would always be another to save. */
export const CHECKPOINT_LABEL = "kubelatch.dev/checkpoint";

/** The objects that one stream follows. */
export interface Source {
  /** Why they are followed. */
  role: string;
  kind: Kind;
  /** Every namespace unless given. */
  namespace: string | undefined;
  selector?: string;
}

export interface Listener {
  /** A list is about to be requested. Whatever was known before it no longer counts. */
  listing(): void;
  listed(meta: ObjectMeta): void;
  /** The list is complete. */
  synced(): void;
  changed(meta: ObjectMeta, deleted: boolean): void;
}

export interface StreamOptions {
  api: Api;
  log: Logger;
  /** Milliseconds after which the server ends each watch. */
  timeout: number;
  signal: AbortSignal;
  /** Resolves when more changes can be taken. Until then the socket is not read. */
  room(): Promise<unknown> | undefined;
}

type WatchEvent =
  | { type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK"; object: { metadata: ObjectMeta } }
  | { type: "ERROR"; object: { code?: number } };

/**
 * Follows one source's metadata until told to stop. It has two states, and no failure leaves them:
 *
 * - **listing**, while it has no position. A complete list gives it one; a failed list starts again.
 * - **watching**, from its position. A watch that ends, fails or goes silent is opened again from there.
 *   If the server no longer has that position, or that kind, it is listing again.
 */
export class Stream {
  readonly source: Source;
  /** The resourceVersion up to which the listener has been told everything. */
  position: string | undefined;
  /** Why it is not watching, if it is not. */
  problem: string | undefined;
  /** Resolves when its first request has ended, with the failure if there was one. */
  readonly tried: Promise<unknown>;
  /** When the server last answered, and how many watches have been opened after the first. */
  heardAt = Date.now();
  restarts = -1;
  readonly #listener: Listener;
  readonly #options: StreamOptions;
  #setTried: (failure?: unknown) => void = () => {};
  #failures = 0;

  constructor(source: Source, listener: Listener, options: StreamOptions) {
    this.source = source;
    this.#listener = listener;
    this.#options = options;
    this.problem = `${this.name}: starting`;
    this.tried = new Promise((resolve) => {
      this.#setTried = resolve;
    });
  }

  get name(): string {
    const { kind, namespace } = this.source;
    return namespace ? `${resourceName(kind)} in ${namespace}` : resourceName(kind);
  }

  /** Tells it from every other stream of a watcher. It is stored in checkpoints. */
  get id(): string {
    return `${this.source.role} ${this.name}`;
  }

  async run(): Promise<void> {
    const { signal } = this.#options;
    while (!signal.aborted) {
      try {
        await this.#options.room();
        if (this.position === undefined) await this.#list();
        else await this.#watch();
      } catch (error) {
        if (!signal.aborted) await this.#recover(error);
      }
    }
    this.#setTried();
  }

  /** The source's objects as they are now, without disturbing the watch. Resolves to the list's resourceVersion. */
  async each(visit: (meta: ObjectMeta) => void): Promise<string> {
    const { api, signal } = this.#options;
    let version = "";
    for await (const page of api.pages(this.source.kind, { ...this.source, metadataOnly: true, signal })) {
      for (const { metadata } of page.items) if (!this.#isCheckpoint(metadata)) visit(metadata);
      version = page.resourceVersion;
    }
    return version;
  }

  #isCheckpoint({ labels }: ObjectMeta): boolean {
    return labels?.[CHECKPOINT_LABEL] !== undefined && resourceName(this.source.kind) === "configmaps";
  }

  async #list(): Promise<void> {
    this.#listener.listing();
    this.position = await this.each((meta) => this.#listener.listed(meta));
    this.#listener.synced();
    this.#setTried();
  }

  async #watch(): Promise<void> {
    const { api, log, signal, timeout } = this.#options;
    const { kind, namespace, selector } = this.source;
    const timeoutSeconds = Math.ceil(timeout / 1000);
    const opened = Date.now();
    const events = await api.transport.stream<WatchEvent>({
      method: "GET",
      path: pathOf(kind, { namespace }),
      query: {
        watch: true,
        allowWatchBookmarks: true,
        resourceVersion: this.position,
        labelSelector: selector,
        timeoutSeconds,
      },
      accept: metadataOnly("PartialObjectMetadata"),
      // The server ends a healthy watch on time, so one that outlasts this has gone silent.
      timeout: timeoutSeconds * 1000 + Math.min(timeoutSeconds * 500, 5000),
      signal,
    });
    if (this.#failures > 0 && this.problem) log.info({ resource: this.name }, "watching again");
    this.problem = undefined;
    this.heardAt = Date.now();
    this.restarts++;
    this.#setTried();

    try {
      for await (const event of events) {
        if (event.type === "ERROR") throw new ApiError(event.object.code ?? 500, event.object);
        const { metadata } = event.object;
        this.heardAt = Date.now();
        if (this.#isCheckpoint(metadata)) continue;
        if (event.type !== "BOOKMARK") this.#listener.changed(metadata, event.type === "DELETED");
        this.position = metadata.resourceVersion;
        this.#failures = 0;
        await this.#options.room();
      }
    } finally {
      if (Date.now() - opened >= 1000) this.#failures = 0;
    }
    // A server that ends every watch at once must not be asked in a tight loop.
    if (Date.now() - opened < 1000) await pause(retryDelay(this.#failures++), signal);
  }

  async #recover(error: unknown): Promise<void> {
    const { api, log, signal } = this.#options;
    const expired = isApiError(error, 410) || (isApiError(error) && error.causes.includes("ResourceVersionTooLarge"));
    const missing = isApiError(error, 404);
    if (expired || missing) this.position = undefined;

    const { kind } = this.source;
    const why = missing
      ? `the cluster does not serve ${kind.kind} (${apiVersionOf(kind)}). Install its CRD; "kubelatch manifests crds" prints the app's own`
      : expired
        ? "the API server has forgotten our position, so it is listed again"
        : explainFailure(error, api.transport.server);
    const problem = `${this.name}: ${why}`;
    const refusedAtStart = isApiError(error, 401, 403) && this.problem === `${this.name}: starting`;
    // The watcher itself reports a refusal at start.
    if (problem !== this.problem && !refusedAtStart) log[expired ? "info" : "warn"]({ resource: this.name }, problem);
    this.problem = problem;
    this.#setTried(error);
    await pause(Math.max(retryDelay(this.#failures++), (isApiError(error) && error.retryAfter) || 0), signal);
  }
}
