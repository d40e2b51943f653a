import { boundedNormal, type Random } from "./random.ts";
import { type Axis, assignmentAt } from "./space.ts";
import type { Assignment } from "./spec.ts";

/** An earlier assignment. Less loss is better, and there is none until its trial has succeeded. */
export interface Sample {
  assignment: Assignment;
  loss?: number | undefined;
}

export interface TpeSettings {
  n_startup_trials: number;
  n_EI_candidates: number;
  gamma: number;
  prior_weight: number;
}

interface Density {
  draw(random: Random): number;
  at(position: number): number;
}

/** The share of a category's kernel that goes to all categories, so that an early winner does not shut out the rest. */
const SPILL = 0.8;

/**
 * The tree-structured Parzen estimator (Bergstra and others, 2011). It fits one density to the best samples and one to
 * the rest, draws candidates from the first, and takes the one where their ratio is highest.
 * Samples with no result count among the rest, which keeps parallel trials apart and steers away from failures.
 */
export function tpe(axes: Axis[], history: readonly Sample[], settings: TpeSettings, random: Random): Assignment {
  const ranked = history.filter(({ loss }) => loss !== undefined).sort((a, b) => (a.loss ?? 0) - (b.loss ?? 0));
  if (ranked.length < settings.n_startup_trials) return assignmentAt(axes, (axis) => axis.draw(random));
  const best = ranked.slice(0, Math.min(Math.ceil(settings.gamma * ranked.length), 25));
  const rest = history.filter((sample) => !best.includes(sample));
  const models = axes.map((axis) => ({
    good: parzen(axis, best, settings.prior_weight),
    bad: parzen(axis, rest, settings.prior_weight),
  }));
  const candidates = Array.from({ length: settings.n_EI_candidates }, () => {
    const draws = models.map(({ good, bad }) => {
      const position = good.draw(random);
      return { position, score: Math.log(good.at(position) / bad.at(position)) };
    });
    return { draws, score: sum(draws.map(({ score }) => score)) };
  });
  const { draws } = candidates.reduce((a, b) => (b.score > a.score ? b : a));
  return assignmentAt(axes, (_axis, index) => draws[index]?.position ?? 0);
}

/** A mixture of the prior and a kernel at each sample. */
function parzen(axis: Axis, samples: readonly Sample[], priorWeight: number): Density {
  const centres = samples
    .flatMap(({ assignment }) => assignment.filter(({ name }) => name === axis.name))
    .flatMap(({ value }) => axis.positionOf(value) ?? [])
    .sort((a, b) => a - b);
  const narrowest = 1 / Math.min(100, centres.length + 1);
  const kernels = centres.map((centre, index) => {
    if (!axis.ordered) return box(centre, 1 / axis.size);
    const gaps = [centre - (centres[index - 1] ?? centre), (centres[index + 1] ?? centre) - centre];
    return bell(centre, Math.max(...gaps, narrowest));
  });
  const total = kernels.length + priorWeight;
  return {
    draw: (random) => (kernels[Math.floor(random() * total)] ?? axis).draw(random),
    at: (position) => (priorWeight + sum(kernels.map((kernel) => kernel.at(position)))) / total,
  };
}

function box(centre: number, width: number): Density {
  return {
    draw: (random) => (random() < SPILL ? random() : centre),
    at: (position) => SPILL + (Math.abs(position - centre) <= width / 2 ? (1 - SPILL) / width : 0),
  };
}

function bell(centre: number, width: number): Density {
  // The logistic curve is within 0.01 of the normal distribution's integral.
  const below = (edge: number): number => 1 / (1 + Math.exp((-1.702 * (edge - centre)) / width));
  const area = width * Math.sqrt(2 * Math.PI) * (below(1) - below(0));
  return {
    draw: (random) => boundedNormal(random, centre, width),
    at: (position) => Math.exp(-(((position - centre) / width) ** 2) / 2) / area,
  };
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((a, b) => a + b, 0);
}
