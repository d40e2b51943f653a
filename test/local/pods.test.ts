import { expect, onTestFinished, test } from "vitest";
import { simulatePods } from "../../infra/local/pods.ts";
import { kinds } from "../../shared/define/kinds.ts";
import { pathOf } from "../../shared/kube/api.ts";
import { api, createNamespace } from "../support/cluster.ts";

const containers = [{ name: "main", image: "app" }];

async function simulated(script?) {
  const namespace = await createNamespace();
  const problems = [];
  const simulator = await simulatePods(api, { namespace, script, onProblem: (text) => problems.push(text) });
  onTestFinished(async () => {
    await simulator.stop();
    expect(problems).toEqual([]);
  });
  const create = (kind, name, spec) => api.create(kind, namespace, { metadata: { name }, spec });
  const status = async (kind, name) => (await api.get(kind, { namespace, name }))?.status;
  return {
    ...simulator,
    namespace,
    status,
    pod: (name, spec = {}) => create(kinds.Pod, name, { containers, restartPolicy: "Never", ...spec }),
    job: (name, spec, restartPolicy = "Never") =>
      create(kinds.Job, name, { ...spec, template: { spec: { containers, restartPolicy } } }),
    phase: (name) => expect.poll(async () => (await status(kinds.Pod, name))?.phase),
    conditions: (kind, name) =>
      expect.poll(async () => {
        const { conditions = [] } = await status(kind, name);
        return conditions.filter((each) => each.status === "True").map(({ type }) => type);
      }),
    log: (name, query = {}) =>
      api.transport.request({ method: "GET", path: pathOf(kinds.Pod, { namespace, name, subresource: "log" }), query }),
  };
}

test("a long-running pod becomes ready past its init containers, and goes when deleted", async () => {
  const sim = await simulated();
  const initContainers = [
    { name: "init", image: "app" },
    { name: "sidecar", image: "app", restartPolicy: "Always" },
  ];
  await sim.pod("web", { restartPolicy: "Always", initContainers });
  await sim.conditions(kinds.Pod, "web").toEqual(expect.arrayContaining(["PodScheduled", "Initialized", "Ready"]));
  expect((await sim.status(kinds.Pod, "web")).initContainerStatuses).toMatchObject([
    { state: { terminated: { exitCode: 0 } } },
    { state: { running: {} } },
  ]);
  await api.delete(kinds.Pod, { namespace: sim.namespace, name: "web" });
  await sim.phase("web").toBeUndefined();
});

test("the real Job controller completes a Job", async () => {
  const sim = await simulated();
  await sim.job("work", { completions: 3, parallelism: 2 });
  await sim.conditions(kinds.Job, "work").toContain("Complete");
  expect(await sim.status(kinds.Job, "work")).toMatchObject({ succeeded: 3 });
});

test.each(["Never", "OnFailure"])("a failing script fails a Job with restartPolicy %s", async (policy) => {
  const sim = await simulated(async () => ({ exitCode: 3 }));
  await sim.job("work", { backoffLimit: policy === "Never" ? 0 : 2 }, policy);
  await sim.conditions(kinds.Job, "work").toContain("Failed");
});

test("a pod stays as its script says until it is finished", async () => {
  const sim = await simulated(({ metadata }) => ({ waits: "pending", runs: "running" })[metadata.name]);
  const waits = await sim.pod("waits");
  const runs = await sim.pod("runs");
  await sim.pod("gated", { schedulingGates: [{ name: "example.com/hold" }] });
  await sim.pod("quick");
  await sim.phase("quick").toBe("Succeeded");
  await sim.phase("runs").toBe("Running");
  expect((await sim.status(kinds.Pod, "waits")).phase).toBe("Pending");
  expect((await sim.status(kinds.Pod, "gated")).phase).toBe("Pending");

  await sim.finish(runs, { exitCode: 137, reason: "OOMKilled" });
  expect(await sim.status(kinds.Pod, "runs")).toMatchObject({
    phase: "Failed",
    containerStatuses: [{ state: { terminated: { exitCode: 137, reason: "OOMKilled" } } }],
  });
  await sim.finish(waits, { exitCode: 0, log: "done" });
  expect(await sim.log("waits")).toBe("done");
  await expect(sim.finish(runs, { exitCode: 0 })).rejects.toThrow(/has ended/);
});

test("a long-running pod that exits is restarted", async () => {
  const sim = await simulated();
  await sim.finish(await sim.pod("web", { restartPolicy: "Always" }), { exitCode: 2 });
  await expect
    .poll(async () => (await sim.status(kinds.Pod, "web")).containerStatuses)
    .toMatchObject([{ ready: true, restartCount: 1, lastState: { terminated: { exitCode: 2 } } }]);
});

test("simulators of different namespaces each serve their own pods' logs", async () => {
  const sims = await Promise.all(["a", "b"].map((id) => simulated(() => ({ exitCode: 0, log: `één\n${id}\n` }))));
  for (const sim of sims) await sim.pod("same");
  for (const sim of sims) await sim.phase("same").toBe("Succeeded");
  expect(await Promise.all(sims.map((sim) => sim.log("same")))).toEqual(["één\na\n", "één\nb\n"]);
  expect(await sims[0].log("same", { tailLines: 1 })).toBe("a\n");
  expect(await sims[0].log("same", { limitBytes: 4 })).toBe("éé");
});

test("a script that throws fails its pod and is not forgotten", async () => {
  const namespace = await createNamespace();
  const simulator = await simulatePods(api, { namespace, script: () => Promise.reject(new Error("typo")) });
  await api.create(kinds.Pod, namespace, { metadata: { name: "a" }, spec: { containers, restartPolicy: "Never" } });
  await expect.poll(async () => (await api.get(kinds.Pod, { namespace, name: "a" })).status.phase).toBe("Failed");
  await expect(simulator.stop()).rejects.toThrow("typo");
});

test("with no script, a plain echo is its pod's log", async () => {
  const sim = await simulated();
  const cases = [
    ["split", { command: ["echo", "loss=0.5"], args: ["a  b"] }, "loss=0.5 a  b\n"],
    ["option", { command: ["echo", "-e", "a"] }, ""],
    ["shell", { command: ["sh", "-c", "echo a"] }, ""],
  ];
  for (const [name, run] of cases) await sim.pod(name, { containers: [{ ...containers[0], ...run }] });
  for (const [name, , log] of cases) {
    await sim.phase(name).toBe("Succeeded");
    expect((await sim.log(name)) ?? "").toBe(log);
  }
});
