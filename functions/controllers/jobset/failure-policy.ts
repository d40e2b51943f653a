import { findCondition } from "kubelatch";
import { matcherOf } from "./patterns.ts";
import type { JobSetObject } from "./resource.ts";
import { covers, type Rule, ruleName } from "./spec.ts";
import type { JobGroup } from "./survey.ts";

/** What a failed Job means for its JobSet. */
export type FailureAction = { reason: string; message: string } & (
  | { action: "fail" }
  | { action: "restart"; counted: boolean }
);

interface JobFailure {
  job: string;
  replicatedJob: string;
  reason: string;
  message: string;
  time: number;
}

/** Applies the failure policy. Gives `undefined` if no Job has failed. */
export function applyFailurePolicy(
  { spec, status }: JobSetObject,
  groups: readonly JobGroup[],
): FailureAction | undefined {
  const failures = groups.flatMap(failuresIn).sort((a, b) => a.time - b.time);
  if (!failures[0]) return undefined;
  const policy = spec.failurePolicy;
  const match = firstMatch(policy?.rules ?? [], failures);
  const { job } = match?.failure ?? failures[0];
  const because = (reason: string, text: string) => ({ reason, message: `${text} (first failed job: ${job})` });

  if (!policy) return { action: "fail", ...because("FailedJobs", "a Job failed, and there is no failure policy") };
  if (match?.action === "FailJobSet") {
    return { action: "fail", ...because("FailJobSetFailurePolicyAction", `rule ${match.name} fails the JobSet`) };
  }
  const counted = match?.action !== "RestartJobSetAndIgnoreMaxRestarts";
  if (counted && (status?.restartsCountTowardsMax ?? 0) >= policy.maxRestarts) {
    return { action: "fail", ...because("ReachedMaxRestarts", `all ${policy.maxRestarts} restarts are used up`) };
  }
  const reason = match ? `FailurePolicy_${match.name}` : "DefaultFailurePolicy";
  return { action: "restart", counted, ...because(reason, `restart ${(status?.restarts ?? 0) + 1} of every Job`) };
}

function failuresIn({ spec, jobs }: JobGroup): JobFailure[] {
  return jobs.flatMap((job) => {
    const failed = findCondition(job, "Failed");
    if (failed?.status !== "True") return [];
    const { reason, message = "", lastTransitionTime } = failed;
    const time = Date.parse(lastTransitionTime) || 0;
    return { job: job.metadata.name, replicatedJob: spec.name, reason, message, time };
  });
}

/** The first rule that matches any failure, with the first failure that it matches. */
function firstMatch(
  rules: readonly Rule[],
  failures: readonly JobFailure[],
): { name: string; action: Rule["action"]; failure: JobFailure } | undefined {
  for (const [index, rule] of rules.entries()) {
    const matches = matcherOf(rule.onJobFailureMessagePatterns);
    const failure = failures.find(
      ({ replicatedJob, reason, message }) =>
        covers(rule.targetReplicatedJobs, replicatedJob) &&
        covers(rule.onJobFailureReasons, reason) &&
        matches(message),
    );
    if (failure) return { name: ruleName(rule, index), action: rule.action, failure };
  }
  return undefined;
}
