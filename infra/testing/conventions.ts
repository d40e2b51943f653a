import type { KubeObject } from "../../shared/kube/types.ts";
import { findCondition } from "../../shared/reconcile/status/conditions.ts";
import { isObject } from "../../shared/util/json.ts";

/** Throws if the status of an object of our own breaks what kstatus and Flux rely on. */
export function checkConventions(object: KubeObject): void {
  const fault = faultIn(object);
  if (!fault) return;
  const { kind, metadata, status } = object;
  throw new Error(`${kind} ${metadata.name} breaks the status conventions: ${fault}\n${JSON.stringify(status)}`);
}

function faultIn(object: KubeObject): string | undefined {
  const observed = isObject(object.status) ? object.status.observedGeneration : undefined;
  const ready = findCondition(object, "Ready");
  const raised = ["Reconciling", "Stalled"].filter((type) => findCondition(object, type)?.status === "True");
  if (raised.length > 1) return "Reconciling and Stalled are both True";
  // Until its first pass, an object has an observedGeneration of -1.
  if (!ready) return Number(observed) > 0 || raised.length > 0 ? "it has been reconciled, and has no Ready" : undefined;
  if (ready.status === "True" && raised.length > 0) return `Ready and ${raised[0]} are both True`;
  if (Number(observed) > Number(object.metadata.generation)) return "observedGeneration is ahead of the generation";
  return undefined;
}
