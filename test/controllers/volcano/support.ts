import { defineApp } from "kubelatch";
import {
  JobFlow,
  JobTemplate,
  VolcanoJob,
  volcanoControllers,
  volcanoJobStandIn,
} from "../../../functions/controllers/volcano/index.ts";

export const app = defineApp({ name: "volcano", controllers: [...volcanoControllers, volcanoJobStandIn] });

/** Options for a namespace in which only these controllers run. */
export const only = (...names) => ({ app, env: { LATCH_CONTROLLERS: names.join(",") } });

export const task = (name = "main", more = {}) => ({
  name,
  replicas: 1,
  template: { spec: { restartPolicy: "Never", containers: [{ name: "main", image: "busybox" }] } },
  ...more,
});

/** `{ a: [], b: ["a"] }` as a list of flows. */
export const stepsOf = (graph) => Object.entries(graph).map(([name, targets]) => ({ name, dependsOn: { targets } }));

export const createTemplates = (ns, names, spec = {}) =>
  Promise.all(names.map((name) => ns.apply(JobTemplate, { metadata: { name }, spec: { tasks: [task()], ...spec } })));

export const applyFlow = (ns, graph, spec = {}, name = "f") =>
  ns.apply(JobFlow, { metadata: { name }, spec: { flows: stepsOf(graph), ...spec } });

export async function createFlow(ns, graph, spec = {}) {
  await createTemplates(ns, Object.keys(graph));
  await applyFlow(ns, graph, spec);
}

export const setPhase = (ns, job, phase, more = {}) => ns.patchStatus(VolcanoJob, job, { state: { phase }, ...more });
export const flowStatus = async (ns, name = "f") => (await ns.get(JobFlow, name)).status;
export const namesOf = async (ns, kind = VolcanoJob) => (await ns.list(kind)).map(({ metadata }) => metadata.name);
export const inPhase = (phase) => (object) => object.status?.state?.phase === phase;
export const warnings = async (ns, kind, name) =>
  (await ns.events(kind, name)).filter(({ type }) => type === "Warning");
export const PATIENCE = { timeout: "180s" };
