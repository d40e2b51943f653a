import * as z from "zod";
import { kinds } from "../../define/kinds.ts";
import type { KubeObject } from "../../kube/types.ts";
import { pause } from "../../util/alarm.ts";
import { hash } from "../../util/hash.ts";
import { messageOf } from "../../util/text.ts";
import { CHECKPOINT_LABEL } from "./feed.ts";
import type { Wiring } from "./wiring.ts";

const schema = z.object({
  version: z.literal(1),
  build: z.string(),
  /** When every object was last woken. */
  resyncedAt: z.number(),
  /** Each stream's resourceVersion, up to which the queue has accepted every wake-up. */
  positions: z.record(z.string(), z.string().regex(/^\d{1,19}$/)),
});

export type Progress = Pick<z.output<typeof schema>, "resyncedAt" | "positions">;

const INTERVAL = 2000;

export const checkpointName = (app: string): string => `${app}-checkpoint`;

/**
 * Where a watcher has got to, in a ConfigMap, so that a restart costs the changes missed and not the whole cluster.
 * Each replica's checkpoint is true by itself, so replicas overwrite each other freely.
 */
export class Checkpoint {
  readonly #wiring: Wiring;
  readonly #address: { namespace: string; name: string };
  /** Watchers of other controllers or namespaces keep other keys of the same ConfigMap. */
  readonly #key: string;
  #saved = "";
  #failing = false;

  constructor(namespace: string, namespaces: readonly string[] | undefined, wiring: Wiring) {
    this.#wiring = wiring;
    this.#address = { namespace, name: checkpointName(wiring.plan.app) };
    this.#key = hash(wiring.plan.controllers.map(({ name }) => name).sort(), namespaces?.toSorted()).slice(0, 16);
  }

  /** `undefined` unless there is a sound checkpoint of this build, which means a full list. */
  async load(): Promise<Progress | undefined> {
    const { api, log, plan } = this.#wiring;
    try {
      const map = await api.get<KubeObject & { data?: Record<string, string> }>(kinds.ConfigMap, this.#address);
      const text = map?.data?.[this.#key];
      if (!map || text === undefined) return undefined;
      const stored = schema.safeParse(JSON.parse(text)).data;
      if (!stored) throw new Error("it is damaged, or has a newer format");
      if (stored.build === plan.build) return notAfter(stored, map.metadata.resourceVersion);
      log.info("the checkpoint is another build's, so every object is woken");
    } catch (error) {
      log.warn({ error: messageOf(error) }, "cannot use the checkpoint, so every object is woken");
    }
    return undefined;
  }

  /** Saves `progress()` every few seconds until the watcher stops, and once more then. */
  async keep(progress: () => Progress): Promise<void> {
    const { outbox, signal } = this.#wiring;
    for (let last = false; !last; ) {
      await pause(INTERVAL, signal);
      last = signal.aborted;
      const reached = progress();
      // Every change up to these positions is in the outbox. They are stored only once all of those have left it.
      if (await outbox.sent()) await this.#save(reached);
    }
  }

  async #save(progress: Progress): Promise<void> {
    const { api, log, plan } = this.#wiring;
    const text = JSON.stringify({ version: 1, build: plan.build, ...progress });
    if (text === this.#saved || Object.keys(progress.positions).length === 0) return;
    const object = {
      metadata: { ...this.#address, labels: { [CHECKPOINT_LABEL]: plan.app } },
      data: { [this.#key]: text },
    };
    try {
      await api.apply(kinds.ConfigMap, this.#address, object, `${plan.app}/checkpoint.${this.#key}`);
      [this.#saved, this.#failing] = [text, false];
    } catch (error) {
      const advice =
        "cannot save the checkpoint, so a restart will repeat passes. Check LATCH_STATE_NAMESPACE and RBAC";
      if (!this.#failing) log.warn({ error: messageOf(error) }, advice);
      this.#failing = true;
    }
  }
}

/**
 * Drops the positions that are later than the write that stored them, as in a backup restored to another cluster.
 * The API server accepts a watch from the future, and then sends it nothing.
 */
function notAfter({ resyncedAt, positions }: Progress, written = "0"): Progress {
  const sound = Object.entries(positions).filter(([, position]) => BigInt(position) <= BigInt(written));
  return { resyncedAt, positions: Object.fromEntries(sound) };
}
