import { beforeAll, describe, expect, test } from "vitest";
import { JobFlow, JobTemplate, VolcanoJob } from "../../../functions/controllers/volcano/index.ts";
import { api, testNamespace } from "../../support/cluster.ts";
import { installWorkloadCrds } from "../../support/workloads.ts";
import {
  applyFlow,
  createFlow,
  createTemplates,
  flowStatus,
  inPhase,
  namesOf,
  only,
  PATIENCE,
  setPhase,
  task,
  warnings,
} from "./support.ts";

beforeAll(() => installWorkloadCrds("volcano"), 180_000);

const chain = { a: [], b: ["a"] };
const creations = (ns) => ns.events(JobFlow, "f").then((all) => all.filter(({ reason }) => reason === "Created"));

async function started(graph, spec = {}) {
  const ns = await testNamespace(only("jobflow"));
  await createFlow(ns, graph, spec);
  await ns.settle();
  return ns;
}

describe("a JobFlow", { timeout: 300_000 }, () => {
  test("makes a labelled copy of the template, and is then silent", async () => {
    const ns = await started(chain);
    const labels = {
      "volcano.sh/createdByJobFlow": `${ns.name}.f`,
      "volcano.sh/createdByJobTemplate": `${ns.name}.a`,
    };
    const [job, ...others] = await ns.list(VolcanoJob);
    expect(others).toEqual([]);
    expect(job.metadata).toMatchObject({ name: "f-a", labels, annotations: labels });
    expect(job.spec).toEqual((await ns.get(JobTemplate, "a")).spec);
    ns.clock.advance("1h");
    expect((await ns.pass("jobflow", "f")).writes).toEqual([]);
  });

  test.each([
    ["after it was recorded", true],
    ["before any pass saw it complete", false],
  ])("does not run a finished step again when its Job is deleted %s", async (_when, seen) => {
    const ns = await started(chain);
    await setPhase(ns, "f-a", "Completed");
    if (seen) await ns.settle();
    await ns.delete(VolcanoJob, "f-a");
    await ns.settle();
    expect(await namesOf(ns)).toEqual(["f-b"]);
    await setPhase(ns, "f-b", "Completed");
    await ns.settle();
    expect(await flowStatus(ns)).toMatchObject({ state: { phase: "Succeed" }, completedJobs: ["f-a", "f-b"] });
    expect((await creations(ns)).map(({ count }) => count)).toEqual([1, 1]);
  });

  test("runs an unfinished step again when its Job is deleted", async () => {
    const ns = await started(chain);
    const { metadata } = await setPhase(ns, "f-a", "Running");
    await ns.settle();
    await ns.delete(VolcanoJob, "f-a");
    await ns.settle();
    expect((await ns.get(VolcanoJob, "f-a")).metadata.uid).not.toBe(metadata.uid);
    expect((await flowStatus(ns)).runningJobs).toBeUndefined();
  });

  test.each(["Failed", "Terminated", "Aborted"])("fails for good when a Job is %s", async (phase) => {
    const ns = await started({ ...chain, c: [] }, { jobRetainPolicy: "delete" });
    await setPhase(ns, "f-c", phase);
    await ns.settle();
    const frozen = await flowStatus(ns);
    expect(frozen.state.phase).toBe("Failed");
    await setPhase(ns, "f-a", "Completed");
    await ns.settle();
    await applyFlow(ns, { a: ["a"] });
    await ns.settle();
    expect(await flowStatus(ns)).toEqual(frozen);
    const jobs = await ns.list(VolcanoJob);
    expect(jobs.map(({ metadata }) => [metadata.name, ...(metadata.finalizers ?? [])])).toEqual([["f-a"], ["f-c"]]);
  });

  test("succeeds in one pass if all Jobs completed while it was down, even if one is gone at cleanup", async () => {
    const ns = await started({ a: [], b: [] }, { jobRetainPolicy: "delete" });
    for (const name of ["f-a", "f-b"]) await setPhase(ns, name, "Completed");
    await ns.delete(VolcanoJob, "f-a");
    expect(await ns.pass("jobflow", "f")).toMatchObject({ outcome: "done" });
    expect((await flowStatus(ns)).state.phase).toBe("Succeed");
    expect(await namesOf(ns)).toEqual([]);
    expect(await warnings(ns, JobFlow, "f")).toEqual([]);
  });

  test("lets go of its Jobs when it is deleted", async () => {
    const ns = await started(chain);
    await ns.delete(JobFlow, "f");
    await ns.settle();
    expect(await ns.get(JobFlow, "f")).toBeUndefined();
    expect((await ns.get(VolcanoJob, "f-a"))?.metadata.finalizers).toBeUndefined();
  });

  test("reports a cycle once, makes nothing, and runs when it is corrected", async () => {
    const ns = await started({ a: ["b"], b: ["a"], c: [] });
    const phase = expect.stringMatching(/^spec.flows: .*a -> b -> a$/);
    expect(await flowStatus(ns)).toEqual({ state: { phase: "Pending" }, conditions: { InvalidSpec: { phase } } });
    expect(await warnings(ns, JobFlow, "f")).toMatchObject([{ reason: "InvalidSpec", count: 1 }]);
    expect(await namesOf(ns)).toEqual([]);
    await applyFlow(ns, chain);
    await ns.settle();
    expect(Object.keys((await flowStatus(ns)).conditions)).toEqual(["f-a"]);
  });

  test("names once the fields that have no effect", async () => {
    const flows = [
      { name: "a", patch: { jobSpec: { queue: "x" } }, dependsOn: { probe: { tcpSocketList: [{ port: 80 }] } } },
    ];
    const ns = await started({ a: [] }, { flows });
    const message = expect.stringContaining("spec.flows[0].dependsOn.probe, spec.flows[0].patch");
    expect(await warnings(ns, JobFlow, "f")).toMatchObject([{ message, count: 1 }]);
    expect(await namesOf(ns)).toEqual(["f-a"]);
  });

  test("does not take a stranger's Job for a step, and runs the others", async () => {
    const ns = await testNamespace(only("jobflow"));
    await ns.apply(VolcanoJob, { metadata: { name: "f-a" }, spec: { tasks: [task()] } });
    await setPhase(ns, "f-a", "Completed");
    await createFlow(ns, { ...chain, c: [] });
    await ns.pass("jobflow", "f");
    expect((await ns.pass("jobflow", "f")).error).toContain("already exists");
    expect(await namesOf(ns)).toEqual(["f-a", "f-c"]);
  });

  test("carries on from what Volcano's controller left", async () => {
    const ns = await testNamespace(only("jobflow"));
    await createFlow(ns, { ...chain, c: ["b"] });
    const { apiVersion, kind, metadata } = await ns.get(JobFlow, "f");
    const ownerReferences = [{ apiVersion, kind, name: "f", uid: metadata.uid, controller: true }];
    const job = { metadata: { name: "f-b", ownerReferences }, spec: { tasks: [task()] } };
    await api.apply(VolcanoJob, { namespace: ns.name, name: "f-b" }, job, "vc-controller-manager");
    await setPhase(ns, "f-b", "Completed");
    const jobStatusList = [{ name: "f-a", state: "Completed" }];
    const status = { state: { phase: "Running" }, runningJobs: ["f-b"], jobStatusList };
    const address = { namespace: ns.name, name: "f", subresource: "status" };
    await api.patch(JobFlow, address, { status }, "vc-controller-manager");
    await ns.settle();
    expect(await namesOf(ns)).toEqual(["f-b", "f-c"]);
    expect((await flowStatus(ns)).runningJobs).toBeUndefined();
  });

  test("is woken by a late template and by its Job, and the template's list follows the Job", async () => {
    const ns = await testNamespace(only("jobflow", "jobtemplate"));
    const listing = (names) => (template) => template.status?.jobDependsOnList?.join() === names;
    await ns.run(PATIENCE);
    await applyFlow(ns, { "a.v1": [] });
    await ns.waitFor(JobFlow, "f", ({ status }) => status.conditions.TemplateNotFound.phase.includes("a.v1"), PATIENCE);
    await createTemplates(ns, ["a.v1"]);
    await ns.waitFor(JobTemplate, "a.v1", listing("f-a.v1"), PATIENCE);
    await setPhase(ns, "f-a.v1", "Completed");
    const { status } = await ns.waitFor(JobFlow, "f", inPhase("Succeed"), PATIENCE);
    expect(Object.keys(status.conditions)).toEqual(["f-a.v1"]);
    await ns.delete(VolcanoJob, "f-a.v1");
    await ns.waitFor(JobTemplate, "a.v1", listing(""), PATIENCE);
  });
});
