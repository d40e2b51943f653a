import type { Observation } from "./resources.ts";
import type { Objective } from "./spec.ts";

const NUMBER = String.raw`[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?`;
const UNAVAILABLE = "unavailable";

/** Finds each of the objective's metrics, written `name=value`, in a log. Values keep their spelling. */
export function observe({ objectiveMetricName, additionalMetricNames }: Objective, log: string): Observation {
  const metrics = [...new Set([objectiveMetricName, ...additionalMetricNames])].map((name) => {
    const literal = name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    const pattern = new RegExp(String.raw`(?<![\w-])${literal}[ \t]*=[ \t]*(${NUMBER})`, "g");
    const values = Array.from(log.matchAll(pattern), ([, value = ""]) => value).filter((v) => Number.isFinite(+v));
    const sorted = values.toSorted((a, b) => Number(a) - Number(b));
    return {
      name,
      min: sorted[0] ?? UNAVAILABLE,
      max: sorted.at(-1) ?? UNAVAILABLE,
      latest: values.at(-1) ?? UNAVAILABLE,
    };
  });
  return { metrics };
}

/** The value by which a trial is judged, if it reported one. */
export function objectiveValue(objective: Objective, observation: Observation | undefined): number | undefined {
  const isObjective = ({ name }: { name: string }): boolean => name === objective.objectiveMetricName;
  const usual = objective.type === "minimize" ? "min" : "max";
  const strategy = objective.metricStrategies.find(isObjective)?.value ?? usual;
  const value = Number.parseFloat(observation?.metrics?.find(isObjective)?.[strategy] ?? "");
  return Number.isFinite(value) ? value : undefined;
}

/** A value turned so that less is better. */
export function lossOf({ type }: Pick<Objective, "type">, value: number): number {
  return type === "minimize" ? value : -value;
}
