import type { Result } from "../define/result.ts";
import type { KubeObject } from "../kube/types.ts";
import type { JsonObject } from "../util/json.ts";
import type { Pass } from "./common/pass-input.ts";
import type { Reporter } from "./status/reporter.ts";

export const PAUSED_ANNOTATION = "kubelatch.dev/paused";
const PAUSED = {
  reason: "Paused",
  message: `reconciliation and cleanup are paused: remove the annotation ${PAUSED_ANNOTATION} to resume`,
};

export function isPaused({ metadata }: Pick<KubeObject, "metadata">): boolean {
  return metadata.annotations?.[PAUSED_ANNOTATION] === "true";
}

/** What a pass on a paused object reports in the controller's place. It has no `status`, so the earlier one stays. */
export function pausedResult({ controller }: Pass, reporter: Reporter): Result<JsonObject> {
  if (!controller.condition) reporter.addEvent({ ...PAUSED, onceFor: [] });
  reporter.specUnseen = true;
  return { pending: PAUSED };
}
