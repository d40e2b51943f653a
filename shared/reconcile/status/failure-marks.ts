// A controller with no condition, as on a built-in kind, reports its failures only as events. These marks let
// `kubelatch explain` tell a failure that stands from one that is over.
import type { Api } from "../../kube/api.ts";
import { EVENT, type KubeObject } from "../../kube/types.ts";
import type { Pass } from "../common/pass-input.ts";
import { eventAddress, type PassEvent } from "./events.ts";

/** On the Warning of a failed pass. Its value is a `FailureMark` in JSON. */
export const FAILURE_ANNOTATION = "kubelatch.dev/failure";

export interface FailureMark {
  terminal: boolean;
  generation?: number | undefined;
  /** The time of the controller's `RECOVERED` event, if it had one. A later recovery changes that time. */
  lastRecovery?: string | undefined;
}

export const RECOVERED = { reason: "Recovered", message: "passes are no longer failing" };

/** Objects whose last pass in this process failed. A pass after a terminal failure has no other way to know. */
const failing = new Set<string>();
/** An object that is edited or deleted while it fails is never removed, so the set is emptied at this size. */
const MAX_FAILING = 10_000;

/** A new generation ends a failure by itself, so it needs no `RECOVERED`. */
const idOf = (manager: string, { metadata }: KubeObject): string => `${manager} ${metadata.uid} ${metadata.generation}`;

/** Whether a pass that succeeded should record `RECOVERED`. It sends no request, so a settled pass costs no more. */
export function hasRecovered({ controller, identity, attempt }: Pass, object: KubeObject): boolean {
  return failing.delete(idOf(identity.manager, object)) || (!controller.condition && attempt > 0);
}

/** A failed pass's Warning with its mark. A failure that returns after a recovery is a new event. */
export async function markFailure(
  api: Api,
  { identity }: Pass,
  object: KubeObject,
  warning: PassEvent,
  terminal: boolean,
): Promise<PassEvent> {
  if (failing.size >= MAX_FAILING) failing.clear();
  failing.add(idOf(identity.manager, object));

  type Recovery = { eventTime: string; series?: { lastObservedTime: string } };
  const recovery = await api.get<Recovery>(EVENT, eventAddress(identity, object, RECOVERED));
  const lastRecovery = recovery?.series?.lastObservedTime ?? recovery?.eventTime;
  const mark: FailureMark = { terminal, generation: object.metadata.generation, lastRecovery };
  return { ...warning, onceFor: [warning.onceFor, mark], annotations: { [FAILURE_ANNOTATION]: JSON.stringify(mark) } };
}
