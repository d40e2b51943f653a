import { TerminalError } from "kubelatch";
import { unsupported } from "../common/unsupported.ts";
import { EXCLUSIVE_TOPOLOGY } from "./children.ts";
import { faultInNames } from "./names.ts";
import type { JobSetObject } from "./resource.ts";

const PLACEMENT = [EXCLUSIVE_TOPOLOGY, "alpha.jobset.sigs.k8s.io/node-selector"];

/** Throws unless the JobSet can be run as it is written. */
export function requireRunnable(jobset: JobSetObject): void {
  const fault = faultInNames(jobset);
  if (fault) throw new TerminalError("InvalidSpec", fault);
  const { restartStrategy, rules = [] } = jobset.spec.failurePolicy ?? {};
  if (restartStrategy === "InPlaceRestart") {
    throw unsupported("spec.failurePolicy.restartStrategy InPlaceRestart", "Use Recreate or BlockingRecreate.");
  }
  for (const [index, { action }] of rules.entries()) {
    if (action !== "RestartJob" && action !== "RestartJobAndIgnoreMaxRestarts") continue;
    const instead = `Use ${action.replace("Job", "JobSet")}.`;
    throw unsupported(`spec.failurePolicy.rules[${index}].action ${action}`, instead);
  }
}

/** The annotations that ask for a placement which only upstream's pod webhook can enforce. */
export function ignoredAnnotations({ metadata, spec }: JobSetObject): string[] {
  const among = (path: string, annotations: object = {}): string[] =>
    PLACEMENT.filter((name) => name in annotations).map((name) => `${path}.annotations[${name}]`);
  return [
    ...among("metadata", metadata.annotations),
    ...spec.replicatedJobs.flatMap(({ template }, index) =>
      among(`spec.replicatedJobs[${index}].template.metadata`, template.metadata?.annotations),
    ),
  ];
}
