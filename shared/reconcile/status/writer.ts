import { isDeepStrictEqual } from "node:util";
import type { Api } from "../../kube/api.ts";
import { isApiError, isConnectionError } from "../../kube/errors.ts";
import type { Kind, KubeObject } from "../../kube/types.ts";
import { pause } from "../../util/alarm.ts";
import { retryDelay } from "../../util/retry.ts";
import { PassEnded } from "../common/outcome.ts";
import { OwnStatus, type Share } from "./own-status.ts";

/** How long a write keeps racing other people's edits. */
const RACE_LIMIT = 30_000;
/** How long it waits for a failing API server, since giving up repeats whatever the pass did. */
const PATIENCE = 15_000;

export interface WriteOptions {
  /** Milliseconds to wait for a failing API server. */
  patience?: number | undefined;
  /** No write will follow, so the reply need not hold the whole object. */
  last?: boolean;
}

/**
 * Writes one pass's status, fenced by resourceVersion: a uid is no fence on a custom resource's status.
 * A conflict costs another read and another apply, never another run of the controller.
 */
export class StatusWriter {
  readonly #kind: Kind;
  readonly #manager: string;
  readonly #types: readonly string[];
  readonly #patience: number;
  #known: OwnStatus;

  constructor(kind: Kind, object: KubeObject, manager: string, types: readonly string[], patience = PATIENCE) {
    this.#patience = patience;
    this.#kind = kind;
    this.#manager = manager;
    this.#types = types;
    this.#known = this.#read(object);
  }

  /** The object as this pass last saw it. */
  get object(): KubeObject {
    return this.#known.object;
  }

  get earlier(): Share {
    return this.#known.share;
  }

  /** Takes a later reading from one of this pass's own writes, which saves a conflict. */
  notice(object: KubeObject): void {
    const now = this.#read(object);
    if (object.metadata.uid === this.object.metadata.uid && isDeepStrictEqual(now.share, this.earlier))
      this.#known = now;
  }

  /** Makes our share of the status `wanted`. Throws `PassEnded` if the object is gone or another pass has written. */
  async write(api: Api, wanted: Share, { patience = this.#patience, last = false }: WriteOptions = {}): Promise<void> {
    const began = Date.now();
    for (let faults = 0, stale = false; ; stale = true) {
      const tried = this.object.metadata.resourceVersion;
      try {
        if (stale) await this.#refresh(api, wanted);
        if (!this.#known.holds(wanted)) await this.#apply(api, wanted, last);
        return;
      } catch (error) {
        if (isRefusal(error)) throw new Error("the API server refused the status", { cause: error });
        if (isApiError(error, 404)) {
          await this.#refresh(api, wanted);
          const fix = "Enable it in the CRD, or define the resource with statusSubresource: false";
          throw new Error(`a ${this.#kind.kind} has no status subresource. ${fix}`);
        }
        const raced = isApiError(error, 409) && (!stale || tried !== this.object.metadata.resourceVersion);
        if (!(isApiError(error, 409) || mayClear(error)) || Date.now() - began > (raced ? RACE_LIMIT : patience))
          throw error;
        if (!raced) await pause(retryDelay(Math.min(faults++, 4)));
      }
    }
  }

  async #apply(api: Api, wanted: Share, last: boolean): Promise<void> {
    const { name, namespace, resourceVersion } = this.object.metadata;
    const object = { metadata: { name, namespace, resourceVersion }, status: this.#known.toApply(wanted) };
    const address = { name, namespace, subresource: "status" };
    const stored = await api.apply(this.#kind, address, object, this.#manager, {
      reply: last ? "metadata" : undefined,
    });
    // The write was fenced, so what the status now holds follows from what was sent.
    this.#known = this.#read(
      last ? { ...this.object, metadata: stored.metadata, status: this.#known.after(wanted) } : stored,
    );
  }

  async #refresh(api: Api, wanted: Share): Promise<void> {
    const live = await api.get(this.#kind, this.object.metadata);
    if (!live) throw new PassEnded("skipped", "the object was deleted");
    if (live.metadata.uid !== this.object.metadata.uid) throw new PassEnded("again", "the object was recreated");
    const now = this.#read(live);
    // Finding what we sent means that only the reply was lost.
    if (!now.holds(wanted) && !isDeepStrictEqual(now.share, this.earlier)) {
      throw new PassEnded("again", "our status fields changed during the pass");
    }
    this.#known = now;
  }

  #read(object: KubeObject): OwnStatus {
    return new OwnStatus(object, this.#manager, this.#types);
  }
}

/** An undeclared or mistyped field is answered with a 500, though it will never succeed. */
function isRefusal(error: unknown): boolean {
  return isApiError(error, 400, 413, 422) || (isApiError(error, 500) && error.message.includes("typed patch object"));
}

function mayClear(error: unknown): boolean {
  return isConnectionError(error) || (isApiError(error) && (error.code >= 500 || error.code === 429));
}
