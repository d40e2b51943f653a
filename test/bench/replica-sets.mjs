import { kinds } from "../../dist/shared/define/kinds.js";
import { progress } from "./print.mjs";

export const { ReplicaSet } = kinds;
/** The first objects have a namespace to themselves, so that a small job and a large one can take turns. */
export const SMALL = "bench-a";
const REST = "bench-b";
const MANAGER = "author";

/** Calls `act` with 0 to `count - 1`, 16 at a time. */
export async function inParallel(count, act) {
  let next = 0;
  const lane = async () => {
    while (next < count) await act(next++);
  };
  await Promise.all(Array.from({ length: 16 }, lane));
}

export function createNamespace(api, name) {
  return api.apply(kinds.Namespace, { name }, { metadata: { name } }, MANAGER);
}

/** No replicas, and a template of 2 kB. */
function manifest(name) {
  const env = Array.from({ length: 12 }, (_, index) => ({ name: `SETTING_${index}`, value: "x".repeat(125) }));
  const template = {
    metadata: { labels: { app: name } },
    spec: { containers: [{ name: "main", image: "example.com/main:1", env }] },
  };
  return {
    metadata: { name },
    spec: { replicas: 0, minReadySeconds: 1, selector: { matchLabels: { app: name } }, template },
  };
}

/** Every ReplicaSet in the cluster. They are numbered in the order in which a list gives them. */
export class ReplicaSets {
  #api;
  #small;
  #count = 0;
  #serial = 1;
  /** The field ownership of an object that nobody but its author has touched. */
  #pristine;

  constructor(api, small) {
    [this.#api, this.#small] = [api, small];
  }

  at(index) {
    return { namespace: index < this.#small ? SMALL : REST, name: `rs-${String(index).padStart(6, "0")}` };
  }

  /** A number that no object holds yet. */
  nextNumber() {
    return ++this.#serial;
  }

  async growTo(count) {
    const first = this.#count;
    if (count <= first) return;
    progress(`Creating ${count - first} ReplicaSets`);
    for (const name of [SMALL, REST]) await createNamespace(this.#api, name);
    await inParallel(count - first, async (offset) => {
      const { namespace, name } = this.at(first + offset);
      this.#pristine = (await this.#api.create(ReplicaSet, namespace, manifest(name), MANAGER)).metadata.managedFields;
    });
    this.#count = count;
  }

  /** Raises an object's generation. */
  edit(index, metadata = {}) {
    const patch = { metadata, spec: { minReadySeconds: this.nextNumber() } };
    return this.#api.patch(ReplicaSet, this.at(index), patch, MANAGER);
  }

  /** Leaves every object in need of a status write, and with no record of who wrote the last one. */
  async reset() {
    await inParallel(this.#count, async (index) => {
      const { metadata, status } = await this.edit(index, { managedFields: this.#pristine });
      const managers = metadata.managedFields?.map(({ manager }) => manager).join();
      if (managers !== MANAGER) throw new Error(`After its reset, ${metadata.name} has the managers ${managers}`);
      if (status.observedGeneration >= metadata.generation) throw new Error(`${metadata.name} needs no write`);
    });
  }

  /** What is wrong with the `count` objects of a namespace, or of all, if anything is. It reads them whole. */
  async fault({ count, namespace, round = 0 }) {
    let seen = 0;
    for await (const { items } of this.#api.pages(ReplicaSet, { namespace })) {
      const wrong = items.find((object) => !isCurrent(object, round));
      if (wrong) {
        const { name, generation } = wrong.metadata;
        return `${name} has the status ${JSON.stringify(wrong.status)} at generation ${generation} of round ${round}`;
      }
      seen += items.length;
    }
    return seen === count ? undefined : `there are ${seen} ReplicaSets, not ${count}`;
  }
}

export function isCurrent({ metadata, status }, round) {
  return status.observedGeneration === metadata.generation && status.replicas === round;
}
