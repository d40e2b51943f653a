import { setImmediate } from "node:timers/promises";
import { TerminalError } from "kubelatch";
import * as z from "zod";
import { numeric } from "../common/lenient.ts";
import { unsupported } from "../common/unsupported.ts";
import { seeded } from "./random.ts";
import { type Axis, assignmentAt, axisOf } from "./space.ts";
import type { Assignment, ExperimentSpec } from "./spec.ts";
import { type Sample, tpe } from "./tpe.ts";

type Search = Pick<ExperimentSpec, "algorithm" | "parameters">;

/** New assignments. There are fewer than were asked for only if the search is exhausted. */
export interface Batch {
  assignments: Assignment[];
  exhausted: boolean;
}

const BUILT_IN = ["random", "grid", "tpe"];
const SEED = "random_state";
const tpeSettings = z.object({
  n_startup_trials: numeric(z.int().min(1)).default(10),
  n_EI_candidates: numeric(z.int().min(1).max(1000)).default(24),
  gamma: numeric(z.number().gt(0).lt(1)).default(0.25),
  prior_weight: numeric(z.number().positive()).default(1),
});

function settingsOf({ algorithm }: Search): Record<string, string> {
  return Object.fromEntries(algorithm.algorithmSettings.map(({ name, value }) => [name, value]));
}

/** The user's seed, if there is one. */
export function seedOf(search: Search): string | undefined {
  return settingsOf(search)[SEED];
}

/** Refuses a search that no built-in algorithm can run, and gives the settings that will have no effect. */
export function checkBuiltIn(search: Search): string[] {
  const { algorithmName: name } = search.algorithm;
  if (!BUILT_IN.includes(name)) {
    const instead = `Use ${BUILT_IN.join(", ")}, or have the operator name a service in KATIB_SUGGESTION_SERVICES`;
    throw unsupported(`spec.algorithm.algorithmName ${name}`, instead);
  }
  const endless = search.parameters.findIndex((parameter) => axisOf(parameter).size === Infinity);
  if (name === "grid" && endless >= 0) {
    throw new TerminalError("InvalidSpec", `spec.parameters[${endless}].feasibleSpace.step: is required for a grid`);
  }
  const path = "spec.algorithm.algorithmSettings";
  const issue = name === "tpe" && tpeSettings.safeParse(settingsOf(search)).error?.issues[0];
  if (issue) throw new TerminalError("InvalidSpec", `${path}: ${issue.path.join()}: ${issue.message}`);
  const known = [SEED, ...(name === "tpe" ? Object.keys(tpeSettings.shape) : [])];
  return Object.keys(settingsOf(search)).flatMap((setting) => (known.includes(setting) ? [] : `${path}[${setting}]`));
}

/** Runs a built-in algorithm. The same seed and history give the same batch. */
export async function suggest(
  search: Search,
  history: readonly Sample[],
  count: number,
  seed: string,
  signal?: AbortSignal,
): Promise<Batch> {
  const axes = search.parameters.map(axisOf);
  if (search.algorithm.algorithmName === "grid") return grid(axes, history, count);
  const settings = search.algorithm.algorithmName === "tpe" && tpeSettings.parse(settingsOf(search));
  const samples = [...history];
  while (samples.length < history.length + count) {
    // TPE on a long history is slow, and other passes share this thread.
    await setImmediate();
    signal?.throwIfAborted();
    const random = seeded(`${seed}/${samples.length}`);
    const assignment = settings
      ? tpe(axes, samples, settings, random)
      : assignmentAt(axes, (axis) => axis.draw(random));
    samples.push({ assignment });
  }
  return { assignments: samples.slice(history.length).map(({ assignment }) => assignment), exhausted: false };
}

function grid(axes: readonly Axis[], history: readonly Sample[], count: number): Batch {
  const keyOf = (assignment: Assignment): string =>
    JSON.stringify(assignment.map(({ name, value }) => [name, value]).sort());
  const taken = new Set(history.map(({ assignment }) => keyOf(assignment)));
  const assignments: Assignment[] = [];
  for (const point of pointsOf(axes)) {
    if (taken.has(keyOf(point))) continue;
    if (assignments.length === count) return { assignments, exhausted: false };
    assignments.push(point);
  }
  return { assignments, exhausted: true };
}

/** Lazily, since a grid can be astronomically large. */
function* pointsOf([axis, ...others]: readonly Axis[]): Generator<Assignment> {
  if (!axis) return yield [];
  for (let index = 0; index < axis.size; index++) {
    // A step too small to change the number would repeat it for ever.
    if (index > 0 && axis.nth(index) === axis.nth(index - 1)) return;
    for (const rest of pointsOf(others)) yield [{ name: axis.name, value: axis.nth(index) }, ...rest];
  }
}
