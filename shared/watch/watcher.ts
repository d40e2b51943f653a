import { setMaxListeners } from "node:events";
import type { Logger } from "../define/context.ts";
import { identityOf } from "../define/identity.ts";
import type { Api } from "../kube/api.ts";
import { isApiError } from "../kube/errors.ts";
import { type Kind, resourceName } from "../kube/types.ts";
import type { Queue } from "../queue/queue.ts";
import { SetupError } from "../util/setup-error.ts";
import { ChildWatch } from "./children.ts";
import { Outbox } from "./outbox.ts";
import type { ControllerPlan, Plan } from "./plan.ts";
import { Primaries } from "./primaries.ts";
import type { Stream } from "./stream.ts";
import type { Wiring } from "./wiring.ts";

export interface WatcherOptions {
  plan: Plan;
  api: Api;
  queue: Pick<Queue, "send">;
  log: Logger;
  /** Milliseconds after which each watch is renewed. */
  timeout: number;
}

export interface Watcher {
  /** Why it cannot see some changes. Empty when it sees them all. */
  problems(): string[];
  /** Resolves only if its credentials are refused at start, which waiting will not mend. */
  readonly refused: Promise<SetupError>;
  stop(): Promise<void>;
}

/** Turns changes in the cluster into wake-ups on the queue. */
export function startWatcher(options: WatcherOptions): Watcher {
  const { plan, queue, log } = options;
  const stopping = new AbortController();
  const { signal } = stopping;
  setMaxListeners(0, signal);
  const wiring: Wiring = { ...options, signal, outbox: new Outbox(queue, log, signal), room: () => undefined };

  const primaries = plan.controllers.map(
    (controller) => new Primaries(controller, undefined, identityOf(plan.app, controller.name).manager, wiring),
  );
  const wakeAll = (controller: ControllerPlan): void => {
    for (const each of primaries) if (each.controller === controller) each.wakeAll();
  };
  const children = byKind(plan, (controller) => controller.owns).map(
    ({ kind, controllers }) => new ChildWatch(kind, undefined, controllers, wakeAll, wiring),
  );

  const running = [
    ...children.map(({ stream }) => stream.run()),
    // A primary list that follows its children's lists stands for the wake-ups that they ask for.
    ...primaries.map(async ({ controller, stream }) => {
      await Promise.all(
        children.filter((each) => each.controllers.includes(controller)).map((each) => each.stream.tried),
      );
      await stream.run();
    }),
  ];
  const streams = [...primaries, ...children].map(({ stream }) => stream);

  return {
    problems: () => [...new Set(streams.flatMap(({ problem }) => problem ?? []))],
    refused: firstRefusal(streams),
    async stop() {
      stopping.abort();
      await Promise.all(running);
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
