import type { Api, Page } from "../kube/api.ts";
import { formatSelector } from "../kube/selector.ts";
import type { KubeObject } from "../kube/types.ts";
import type { Queue, QueueWriter } from "../queue/queue.ts";
import { formatKey, type Key } from "../reconcile/common/outcome.ts";
import type { ControllerPlan } from "../sources/watch/plan.ts";

/** Below this many waiting keys, reading each is as cheap. */
const FEWEST_KEYS = 100;
const PAGE_SIZE = 100;
/** The most objects that are held for passes to come. */
const MOST_HELD = 300;
/** A list is begun only once bulk wake-ups have stopped coming for this long, since each would outdate it. */
const QUIET = 150;
/** A list is not used for longer than this. */
const MAX_AGE = 60_000;

/**
 * Lets one page of a list be the read for many passes of a start-up or resync. That is as fresh as a pass needs, as
 * long as the list was requested after the key's every wake-up and after its previous pass. Only a process that
 * sends all the wake-ups and runs all the passes can know that.
 */
export class ReadAhead {
  readonly #backlogs: Map<string, Backlog>;

  constructor(controllers: readonly ControllerPlan[], api: Api, namespaces: readonly string[] | undefined) {
    this.#backlogs = new Map(controllers.map((plan) => [plan.name, new Backlog(plan, api, namespaces !== undefined)]));
  }

  /** The same queue, for the sources to add to, so that this hears of each bulk wake-up before the queue does. */
  observe(queue: Queue): QueueWriter {
    const add: Queue["add"] = (wakeups, priority) => {
      if (priority === "bulk") {
        for (const { message } of wakeups) this.#backlogs.get(message.controller)?.add(formatKey(message));
      }
      return queue.add(wakeups, priority);
    };
    return { id: queue.id, durable: queue.durable, depth: () => queue.depth(), add };
  }

  /** The object of a key that only bulk wake-ups have woken, or `undefined` if its pass must read for itself. */
  take(key: Key): Promise<KubeObject | undefined> | undefined {
    return this.#backlogs.get(key.controller)?.take(formatKey(key));
  }

  /** Must be called after every pass, since a list that was requested before it is too old for the next. */
  forget(key: Key): void {
    this.#backlogs.get(key.controller)?.forget(formatKey(key));
  }
}

interface Listing {
  pages: AsyncGenerator<Page<KubeObject>>;
  held: Map<string, KubeObject>;
  expires: number;
  /** How many more objects are worth fetching. The keys may be few among many. */
  budget: number;
  loading?: Promise<void> | undefined;
}

/** One controller's keys that wait for nothing but a bulk wake-up. */
class Backlog {
  readonly #plan: ControllerPlan;
  readonly #api: Api;
  readonly #confined: boolean;
  readonly #keys = new Set<string>();
  #addedAt = 0;
  #listing: Listing | undefined;

  constructor(plan: ControllerPlan, api: Api, confined: boolean) {
    this.#plan = plan;
    this.#api = api;
    this.#confined = confined;
  }

  add(key: string): void {
    this.#keys.add(key);
    this.#addedAt = performance.now();
    this.#listing = undefined;
  }

  forget(key: string): void {
    this.#keys.delete(key);
    this.#listing?.held.delete(key);
  }

  async take(key: string): Promise<KubeObject | undefined> {
    const settled = performance.now() - this.#addedAt > QUIET;
    if (!this.#listing && settled && this.#keys.size >= FEWEST_KEYS) this.#listing = this.#begin();
    const listing = this.#listing;
    if (!listing) return undefined;
    const usable = (): boolean => this.#keys.has(key) && Date.now() < listing.expires;
    while (usable() && !listing.held.has(key) && listing.held.size < MOST_HELD && listing.budget > 0) {
      listing.loading ??= this.#load(listing);
      await listing.loading;
    }
    const object = usable() ? listing.held.get(key) : undefined;
    listing.held.delete(key);
    return object;
  }

  #begin(): Listing {
    const { for: kind, selector: matchExpressions } = this.#plan;
    const api = this.#api;
    const homes = new Set([...this.#keys].map((key) => (key.includes("/") ? key.split("/")[0] : undefined)));
    const places = this.#confined || homes.size === 1 ? homes : [undefined];
    async function* pages(): AsyncGenerator<Page<KubeObject>> {
      const selector = formatSelector({ matchExpressions });
      for (const namespace of places) yield* api.pages(kind, { namespace, selector, limit: PAGE_SIZE });
    }
    return { pages: pages(), held: new Map(), expires: Date.now() + MAX_AGE, budget: 3 * this.#keys.size };
  }

  /** A list that fails is simply over: passes then read for themselves, and meet the failure there. */
  async #load(listing: Listing): Promise<void> {
    const next = await listing.pages.next().catch(() => undefined);
    const page: Page<KubeObject> | undefined = next?.value;
    listing.budget = page ? listing.budget - page.items.length : 0;
    for (const object of page?.items ?? []) {
      const key = formatKey(object.metadata);
      if (this.#keys.has(key)) listing.held.set(key, object);
    }
    listing.loading = undefined;
  }
}
