import { type Api, metadataOnly, type Page, pathOf } from "../../kube/api.ts";
import { ApiError } from "../../kube/errors.ts";
import { type Kind, type ObjectMeta, resourceName } from "../../kube/types.ts";

/** Marks a checkpoint. Its own write must not move a stream's position, or there would always be another to save. */
export const CHECKPOINT_LABEL = "kubelatch.dev/checkpoint";

/** The objects that one stream follows. */
export interface Selection {
  /** Why they are followed. */
  role: string;
  kind: Kind;
  /** Every namespace unless given. */
  namespace: string | undefined;
  selector?: string;
}

export interface FeedOptions {
  api: Api;
  /** Milliseconds after which the server ends each watch. */
  timeout: number;
  signal: AbortSignal;
}

export interface WatchEvent {
  type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  meta: ObjectMeta;
}

type WireEvent =
  { type: WatchEvent["type"]; object: { metadata: ObjectMeta } } | { type: "ERROR"; object: { code?: number } };

/** The list and watch requests for one selection's metadata, with checkpoints left out. */
export class Feed {
  readonly #selection: Selection;
  readonly #options: FeedOptions;

  constructor(selection: Selection, options: FeedOptions) {
    this.#selection = selection;
    this.#options = options;
  }

  async *pages(): AsyncGenerator<Page<ObjectMeta>> {
    const { api, signal } = this.#options;
    for await (const page of api.pages(this.#selection.kind, { ...this.#selection, metadataOnly: true, signal })) {
      yield { ...page, items: page.items.map(({ metadata }) => metadata).filter((meta) => !this.#isCheckpoint(meta)) };
    }
  }

  /** Resolves once the server has accepted the watch. An error in the stream is thrown. */
  async watch(resourceVersion: string, signal: AbortSignal): Promise<AsyncIterable<WatchEvent>> {
    const { kind, namespace, selector } = this.#selection;
    const timeoutSeconds = Math.ceil(this.#options.timeout / 1000);
    const events = await this.#options.api.transport.stream<WireEvent>({
      method: "GET",
      path: pathOf(kind, { namespace }),
      query: { watch: true, allowWatchBookmarks: true, resourceVersion, labelSelector: selector, timeoutSeconds },
      accept: metadataOnly("PartialObjectMetadata"),
      // The server ends a healthy watch on time, so one that outlasts this has gone silent.
      timeout: timeoutSeconds * 1000 + Math.min(timeoutSeconds * 500, 5000),
      signal,
    });
    return this.#parse(events);
  }

  async *#parse(events: AsyncIterable<WireEvent>): AsyncGenerator<WatchEvent> {
    for await (const { type, object } of events) {
      if (type === "ERROR") throw new ApiError(object.code ?? 500, object);
      if (!this.#isCheckpoint(object.metadata)) yield { type, meta: object.metadata };
    }
  }

  #isCheckpoint({ labels }: ObjectMeta): boolean {
    return labels?.[CHECKPOINT_LABEL] !== undefined && resourceName(this.#selection.kind) === "configmaps";
  }
}
