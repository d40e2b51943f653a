import { type Failure, findCondition, isConditionTrue } from "kubelatch";
import { lossOf, objectiveValue } from "./metrics.ts";
import { REFUSED } from "./service.ts";
import type { ExperimentSpec } from "./spec.ts";
import { created, type State } from "./state.ts";
import type { Tally } from "./tally.ts";

const DEFAULT_PARALLEL = 3;
const MAX_REACHED = "ExperimentMaxTrialsReached";
const EXHAUSTED = "SuggestionExhausted";

/** What an Experiment's pass has seen. */
export interface ExperimentFacts {
  spec: ExperimentSpec;
  was: State | undefined;
  tally: Tally;
  suggestion: State | undefined;
  /** How many stored assignments have no trial yet. */
  waiting: number;
}

/** Whether an Experiment has ended. A refused spec also shows as Failed, but can still be corrected. */
export function isExperimentEnd(state: State | undefined): boolean {
  return state?.type === "Succeeded" || state?.reason === "ExperimentFailed";
}

export function experimentState({ spec, was, tally, suggestion, waiting }: ExperimentFacts): State {
  const { objective, maxTrialCount = Infinity, maxFailedTrialCount = Infinity } = spec;
  const state = (type: string, reason: string, message: string): State => ({ type, reason, message });
  const restarting = state("Restarting", "ExperimentRestarting", "maxTrialCount was raised");
  if (was && isExperimentEnd(was)) {
    const resumes = was.reason === MAX_REACHED && spec.resumePolicy !== "Never" && maxTrialCount > tally.phases.size;
    if (!resumes) return was;
  }
  const best = objectiveValue(objective, tally.best?.observation);
  if (best !== undefined && objective.goal !== undefined) {
    const reached = lossOf(objective, best) <= lossOf(objective, objective.goal);
    if (reached) return state("Succeeded", "ExperimentGoalReached", "a trial reached the goal");
  }
  if (tally.failed > 0 && tally.failed >= maxFailedTrialCount) {
    return state("Failed", "ExperimentFailed", "maxFailedTrialCount trials failed or gave no objective metric");
  }
  if (suggestion?.reason === REFUSED) return state("Failed", "ExperimentFailed", suggestion.message);
  if (tally.ended >= maxTrialCount) return state("Succeeded", MAX_REACHED, "maxTrialCount trials have ended");
  if (suggestion?.reason === EXHAUSTED && waiting === 0 && tally.active === 0) {
    return state("Succeeded", "ExperimentSuggestionEndReached", "the algorithm has nothing more to try");
  }
  if (was?.reason === MAX_REACHED || (was?.type === "Restarting" && tally.active === 0)) return restarting;
  return tally.phases.size > 0 ? state("Running", "ExperimentRunning", "Experiment is running") : created("Experiment");
}

/** How many trials there should have been by now, counting those that have ended. */
export function trialsWanted(spec: ExperimentSpec, { ended }: Tally): number {
  return Math.min(ended + (spec.parallelTrialCount ?? DEFAULT_PARALLEL), spec.maxTrialCount ?? Infinity);
}

/** What an Experiment that has not ended shows for a failed pass. Nothing means that it stays as it is. */
export function experimentFailure({ terminal, reason, message }: Failure): State | undefined {
  if (reason === "TemplateNotFound") return { type: "Running", status: false, reason, message };
  return terminal ? { type: "Failed", reason, message } : undefined;
}

export function isSuggestionEnd(state: State | undefined): boolean {
  return state?.reason === EXHAUSTED || state?.reason === REFUSED;
}

export function suggestionState(facts: { exhausted: boolean; experimentEnded: boolean; resumePolicy: string }): State {
  if (facts.exhausted) return { type: "Succeeded", reason: EXHAUSTED, message: "there is nothing more to try" };
  return facts.experimentEnded && facts.resumePolicy !== "LongRunning"
    ? { type: "Succeeded", reason: "SuggestionSucceeded", message: "the experiment has ended" }
    : { type: "Running", reason: "SuggestionRunning", message: "Suggestion is running" };
}

export function suggestionFailure({ terminal, reason, message }: Failure): State {
  return { type: terminal ? "Failed" : "Running", status: terminal, reason, message };
}

/** What a Trial's pass has seen, once its job has been created. */
export interface TrialFacts {
  job: { status?: unknown } | undefined;
  /** The job's condition for success. */
  success: string;
  /** The objective metric in its log. */
  value: number | undefined;
}

export function trialState({ job, success, value }: TrialFacts): State {
  if (!job) return { type: "Failed", reason: "JobLost", message: "the job was deleted before its result was read" };
  // A stalled job waits for a correction, and a Trial never updates its job.
  const fault = ["Failed", "Stalled"].find((type) => isConditionTrue(job, type));
  if (fault) {
    const { reason, message } = findCondition(job, fault) ?? {};
    const parts = [`the job ${fault.toLowerCase()}`, reason, message].filter(Boolean);
    return { type: "Failed", reason: "TrialFailed", message: parts.join(": ") };
  }
  if (!isConditionTrue(job, success)) return { type: "Running", reason: "TrialRunning", message: "Trial is running" };
  if (value !== undefined) return { type: "Succeeded", reason: "TrialSucceeded", message: "Trial has succeeded" };
  const message = "the primary container's log has no name=value for the objective metric";
  return { type: "MetricsUnavailable", reason: "MetricsUnavailable", message };
}

/** What a Trial that has not ended shows for a failed pass. Nothing means that it stays as it is. */
export function trialFailure({ terminal, reason, message }: Failure, started: boolean): State | undefined {
  if (terminal) return { type: "Failed", reason, message };
  return started ? undefined : { type: "Running", status: false, reason, message };
}
