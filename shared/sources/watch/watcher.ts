import { setMaxListeners } from "node:events";
import type { Logger } from "../../define/context.ts";
import type { Api } from "../../kube/api.ts";
import { isApiError } from "../../kube/errors.ts";
import { type Kind, resourceName } from "../../kube/types.ts";
import { traceSends } from "../../observe/spans.ts";
import type { Queue } from "../../queue/queue.ts";
import { pause } from "../../util/alarm.ts";
import { SetupError } from "../../util/setup-error.ts";
import { Checkpoint, type Progress } from "./checkpoint.ts";
import { ChildWatch } from "./children.ts";
import { Outbox } from "./outbox.ts";
import { Pacer } from "./pacer.ts";
import type { ControllerPlan, Plan } from "./plan.ts";
import { Primaries } from "./primaries.ts";
import { ReferenceWatch } from "./references.ts";
import type { RelatedWatch, Relation } from "./related.ts";
import type { Stream } from "./stream.ts";
import type { Wiring } from "./wiring.ts";

export interface WatcherOptions {
  plan: Plan;
  api: Api;
  queue: Pick<Queue, "send" | "durable" | "depth">;
  log: Logger;
  /** Milliseconds after which each watch is renewed, and after which every object is woken. */
  timeout: number;
  resync: number;
  /** All unless given. */
  namespaces?: readonly string[] | undefined;
  /** Where the checkpoint is kept, if the queue is durable. */
  stateNamespace: string;
  /** Whether passes run in a function, which may have another build, whatever the queue. */
  dispatches?: boolean;
}

export interface Watcher {
  readonly streams: readonly Stream[];
  /** Why it cannot see or pass on some changes. Empty when all is well. */
  problems(): string[];
  /** Resolves only if its credentials are refused at start, which waiting will not mend. */
  readonly failed: Promise<SetupError>;
  stop(): Promise<void>;
}

/** The in-memory queue folds by itself. Before any other, a burst on one key becomes two messages. */
const FOLD_WINDOW = 250;
/** How long a stopping watcher tries to send what it holds and save its checkpoint. */
const FAREWELL = 3000;

/** Turns changes in the cluster into wake-ups on the queue. */
export function startWatcher(options: WatcherOptions): Watcher {
  const { plan, queue, log, namespaces } = options;
  const stopping = new AbortController();
  const { signal } = stopping;
  setMaxListeners(0, signal);
  const outbox = new Outbox({
    queue: traceSends(queue),
    log,
    ...(queue.durable ? { window: FOLD_WINDOW, pacer: new Pacer(queue) } : { window: 0 }),
  });
  const wiring: Wiring = {
    ...options,
    signal,
    outbox,
    split: queue.durable || !!options.dispatches,
    room: () => outbox.room(),
  };
  const placesOf = ({ scope }: Kind): readonly (string | undefined)[] =>
    scope === "Namespaced" && namespaces ? namespaces : [undefined];

  const primaries = plan.controllers.flatMap((controller) =>
    placesOf(controller.for).map((namespace) => new Primaries(controller, namespace, wiring)),
  );
  const wakeAll = (controller: ControllerPlan): void => {
    for (const each of primaries) if (each.controller === controller) each.wakeAll();
  };
  const follow = (role: "owns" | "watches", Watch: new (relation: Relation) => RelatedWatch): RelatedWatch[] =>
    byKind(plan, (controller) => controller[role]).flatMap(({ kind, controllers }) =>
      placesOf(kind).map((namespace) => new Watch({ kind, namespace, controllers, wakeAll, wiring })),
    );
  const related = [...follow("owns", ChildWatch), ...follow("watches", ReferenceWatch)];
  const streams = [...primaries, ...related].map(({ stream }) => stream);

  let resyncedAt = Date.now();
  async function resync(): Promise<void> {
    while (!signal.aborted) {
      // Jitter keeps replicas, and apps that were deployed together, from listing at the same moment.
      await pause(resyncedAt + options.resync * (0.9 + Math.random() / 10) - Date.now(), signal);
      if (signal.aborted) return;
      resyncedAt = Date.now();
      for (const each of primaries) each.wakeAll();
    }
  }

  function progress(): Progress {
    const positions = [
      ...primaries.map(({ stream, safePosition }) => [stream.id, safePosition]),
      ...related.map(({ stream }) => [stream.id, stream.position]),
    ];
    return { resyncedAt, positions: Object.fromEntries(positions.filter(([, position]) => position)) };
  }

  async function run(): Promise<void> {
    const checkpoint = queue.durable ? new Checkpoint(options.stateNamespace, namespaces, wiring) : undefined;
    const saved = await checkpoint?.load();
    resyncedAt = Math.min(saved?.resyncedAt ?? resyncedAt, resyncedAt);
    for (const each of primaries) each.resume(saved?.positions[each.stream.id]);
    for (const { stream } of related) stream.position = saved?.positions[stream.id];
    await Promise.all([
      ...related.map(({ stream }) => stream.run()),
      // A primary list that follows the related lists stands for the wake-ups that they ask for.
      ...primaries.map(async ({ controller, stream }) => {
        await Promise.all(related.map((each) => each.controllers.includes(controller) && each.stream.tried));
        await stream.run();
      }),
      resync(),
      checkpoint?.keep(progress),
    ]);
  }

  const running = run();
  return {
    streams,
    problems: () => [...new Set([...streams, outbox].flatMap(({ problem }) => problem ?? []))],
    failed: firstRefusal(streams),
    async stop() {
      stopping.abort();
      const done = new AbortController();
      await Promise.race([running, pause(FAREWELL, done.signal)]);
      done.abort();
      outbox.close();
    },
  };
}

/** Each kind that `pick` gives for any controller, once, with the controllers that share it. */
function byKind(
  plan: Plan,
  pick: (controller: ControllerPlan) => Kind[],
): { kind: Kind; controllers: ControllerPlan[] }[] {
  const kinds = new Map(plan.controllers.flatMap(pick).map((kind) => [resourceName(kind), kind]));
  return [...kinds].map(([name, kind]) => ({
    kind,
    controllers: plan.controllers.filter((controller) => pick(controller).some((each) => resourceName(each) === name)),
  }));
}

function firstRefusal(streams: Stream[]): Promise<SetupError> {
  return new Promise((resolve) => {
    for (const stream of streams) {
      void stream.tried.then((failure) => {
        if (isApiError(failure, 401, 403)) resolve(new SetupError(`cannot watch ${stream.problem}`));
      });
    }
  });
}
