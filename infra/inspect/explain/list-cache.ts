import type { Api } from "../../../shared/kube/api.ts";
import { isApiError } from "../../../shared/kube/errors.ts";
import { type Kind, type KubeObject, resourceName } from "../../../shared/kube/types.ts";
import { messageOf } from "../../../shared/util/text.ts";
import { type Query, readPage } from "../listing.ts";

const CONCURRENCY = 8;
const MAX_ITEMS = 10_000;
const MAX_LISTS = 1000;
const MAX_TIME = 60_000;

/** The list requests of one explanation. Each is sent once, a few at a time, and one that fails becomes a note. */
export class ListCache {
  readonly #api: Api;
  readonly #lists = new Map<string, Promise<unknown[] | undefined>>();
  readonly #notes = new Map<string, Set<string>>();
  /** The last request of each chain. A chain sends one request at a time, which limits the concurrency. */
  readonly #chains: Promise<unknown>[] = [];
  readonly #deadline = Date.now() + MAX_TIME;

  constructor(api: Api) {
    this.#api = api;
  }

  /** The items, or `undefined` if they could not be read. */
  list<T = KubeObject>(kind: Kind, query: Query): Promise<T[] | undefined> {
    const key = JSON.stringify([kind, query]);
    let list = this.#lists.get(key);
    if (!list) {
      const index = this.#lists.size;
      list = Promise.resolve(this.#chains[index % CONCURRENCY]).then(() => this.#read(kind, query, index));
      this.#chains[index % CONCURRENCY] = list;
      this.#lists.set(key, list);
    }
    return list as Promise<T[] | undefined>;
  }

  async #read(kind: Kind, query: Query, index: number): Promise<unknown[] | undefined> {
    const name = resourceName(kind);
    if (index >= MAX_LISTS || Date.now() > this.#deadline) return this.note("Left unread, to keep this short", name);
    try {
      const items: unknown[] = [];
      let after: string | undefined;
      do {
        const page = await readPage(this.#api, kind, { ...query, after });
        items.push(...page.items);
        after = page.next;
      } while (after && items.length < MAX_ITEMS && Date.now() < this.#deadline);
      if (after) this.note(`Only the first ${items.length} were read of`, name);
      return items;
    } catch (error) {
      if (!isApiError(error, 403)) return this.note(`Could not be listed (${messageOf(error)})`, name);
      return this.note(`Not allowed to list ${query.namespace ? `in ${query.namespace}` : "across the cluster"}`, name);
    }
  }

  /** Records that `what` could not be read, and why. */
  note(why: string, what: string): undefined {
    const subjects = this.#notes.get(why) ?? new Set<string>();
    subjects.add(what);
    this.#notes.set(why, subjects);
  }

  get notes(): { why: string; what: string[] }[] {
    return [...this.#notes].map(([why, what]) => ({ why, what: [...what].sort() }));
  }
}
