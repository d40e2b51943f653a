import { setTimeout as sleep } from "node:timers/promises";
import { kinds } from "kubelatch";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { Experiment, Suggestion, Trial } from "../../../functions/controllers/katib/index.ts";
import { pathOf } from "../../../shared/kube/api.ts";
import { api, testNamespace, unique } from "../../support/cluster.ts";
import { ROOT, startCli, writeApp } from "../../support/process.ts";
import { startProxy } from "../../support/proxy.ts";
import { gate, isStatusWrite, until } from "../../support/rig.ts";
import { installWorkloadCrds } from "../../support/workloads.ts";
import { app, create, PATIENT, SLOW, shown, startService } from "./fixtures.ts";

beforeAll(() => installWorkloadCrds("katib", "training"));

const APP = `
import { defineApp } from "kubelatch";
import { katibControllers } from ${JSON.stringify(`${ROOT}functions/controllers/katib/index.ts`)};
export default defineApp({ name: "katib", controllers: katibControllers });`;

/** Follows every object of a kind by uid, and the most that were unfinished at once. */
async function census(ns, kind, finished) {
  const tally = { all: new Map(), active: new Set(), most: 0, deleted: 0 };
  const stop = new AbortController();
  const path = pathOf(kind, { namespace: ns.name });
  const query = { watch: true, resourceVersion: "0" };
  const events = await api.transport.stream({ method: "GET", path, query, timeout: SLOW.timeout, signal: stop.signal });
  const following = (async () => {
    for await (const event of events) {
      const { type, object } = typeof event === "string" ? JSON.parse(event) : event;
      tally.all.set(object.metadata.uid, object);
      tally.active[type === "DELETED" || finished(object) ? "delete" : "add"](object.metadata.uid);
      tally.most = Math.max(tally.most, tally.active.size);
      if (type === "DELETED") tally.deleted++;
    }
  })().catch((error) => (stop.signal.aborted ? undefined : error));
  onTestFinished(async () => {
    stop.abort();
    expect(await following).toBeUndefined();
  });
  return tally;
}

test("a slow service, edits and kills still give 12 Trials and 12 Jobs, at most 3 at once", SLOW, async () => {
  const ns = await testNamespace({ app });
  await ns.simulatePods();
  const trials = await census(ns, Trial, ({ status }) => status?.completionTime);
  const jobs = await census(ns, kinds.Job, ({ status }) => status?.completionTime);

  const calls = [];
  let issued = 0;
  const url = await startService(async ({ count }) => {
    const values = Array.from({ length: count }, () => String(++issued));
    calls.push({ values });
    for (const kind of [Experiment, Suggestion]) {
      await ns.patch(kind, "slow", { metadata: { annotations: { edited: unique("e") } } });
      await sleep(150);
    }
    await ns.patch(Experiment, "slow", { spec: { maxFailedTrialCount: 1 + (calls.length % 12) } });
    return { assignments: values.map((x) => ({ x })) };
  });

  const proxy = await startProxy();
  onTestFinished(() => proxy.close());
  const env = { KUBECONFIG: proxy.kubeconfig, LATCH_NAMESPACES: ns.name, KATIB_SUGGESTION_SERVICES: `slow=${url}` };
  const file = writeApp(APP);
  const start = () => startCli(["run", "--app", file], { env });
  const stored = async () => (await ns.get(Suggestion, "slow")).status?.suggestions ?? [];

  /** Runs the app until it sends a status with more than `count` assignments, and kills it. */
  async function killAtWrite(count, lands) {
    const process = start();
    const killed = gate();
    const remove = proxy.use(async (request) => {
      const { metadata, status } = isStatusWrite(request) ? JSON.parse(request.body) : {};
      if (!(status?.suggestionCount > count)) return;
      // The first try conflicts with the edits. The kill is for the one that would land.
      if (metadata.resourceVersion !== (await ns.get(Suggestion, "slow")).metadata.resourceVersion) return;
      process.kill("SIGKILL");
      await process.exited;
      killed.open(request);
      return lands ? undefined : "reset";
    });
    expect(await process.exited, process.stderr()).toBe("SIGKILL");
    remove();
    return killed.opened;
  }

  await create(ns, "slow", { algorithm: { algorithmName: "slow" }, parallelTrialCount: 3, maxTrialCount: 12 });
  await killAtWrite(0, false);
  expect(await stored()).toEqual([]);
  const write = await killAtWrite(0, true);
  await until(() => expect(write.status).toBe(200));
  expect(await stored()).toHaveLength(3);
  expect(await ns.list(Trial)).toEqual([]);
  await killAtWrite(5, false);
  const lost = [...calls[0].values, ...calls.at(-1).values];
  start();

  const ended = await ns.waitFor(Experiment, "slow", "Succeeded", PATIENT);
  await until(() => expect(jobs.deleted).toBe(12), 120_000);
  expect(ended.status).toMatchObject({ trials: 12, trialsSucceeded: 12 });
  expect([trials.all.size, jobs.all.size]).toEqual([12, 12]);
  expect(trials.most).toBe(3);
  expect(jobs.most).toBeLessThanOrEqual(3);

  const pairs = (await stored()).map(({ name, parameterAssignments: [{ value }] }) => [name, value]);
  const ran = ({ all }, value) => [...all.values()].map(({ metadata, spec }) => [metadata.name, value(spec)]).sort();
  expect(ran(trials, (spec) => spec.parameterAssignments[0].value)).toEqual(pairs);
  expect(ran(jobs, (spec) => spec.template.spec.containers[0].command[1].slice("loss=".length))).toEqual(pairs);
  expect([...trials.all.values()].map(({ metadata }) => metadata.generation)).toEqual(Array(12).fill(1));
  // Only the two answers that died with their process were wasted, though every call's write met a conflict.
  const kept = calls.flatMap(({ values }) => values).filter((value) => !lost.includes(value));
  expect(pairs.map(([, value]) => value)).toEqual(kept);
  const conflicts = proxy.requests.filter(({ path, status }) => status === 409 && path.includes("/suggestions/"));
  expect(conflicts.length).toBeGreaterThanOrEqual(calls.length);
});

test("an invalid experiment, a hung service and a failing one hold up none of 20 others", SLOW, async () => {
  const hung = [];
  const url = await startService(({ algorithm }, response) => {
    if (algorithm.algorithmName === "hung") hung.push(response);
    else response.writeHead(500).end();
  });
  const env = { KATIB_SUGGESTION_SERVICES: `hung=${url},broken=${url}`, LATCH_TIMEOUT: "10s" };
  const ns = await testNamespace({ app, env });
  await ns.simulatePods();
  await create(ns, "bad", { parameters: "x" });
  for (const name of ["hung", "broken"]) await create(ns, name, { algorithm: { algorithmName: name } });
  const good = Array.from({ length: 20 }, (_, index) => `good-${index}`);
  for (const name of good) await create(ns, name);
  await ns.run(PATIENT);

  for (const name of good) expect((await ns.waitFor(Experiment, name, "Succeeded", PATIENT)).status.trials).toBe(1);
  expect(shown(await ns.get(Experiment, "bad"))).toMatchObject({
    reason: "InvalidSpec",
    message: expect.stringContaining("spec.parameters"),
  });
  await ns.waitFor(Suggestion, "broken", (it) => shown(it).message.includes("status 500"), PATIENT);
  await ns.waitFor(Suggestion, "hung", (it) => shown(it).message.includes("LATCH_TIMEOUT"), PATIENT);

  // The pass that timed out has hung up, and its late answer counts for nothing. A retry's answer does.
  await until(() => expect(hung[0].destroyed).toBe(true));
  hung[0].end(JSON.stringify({ assignments: [{ x: 1 }] }));
  const { status } = await until(async () => {
    for (const response of hung.slice(1)) if (!response.writableEnded) response.end('{"assignments":[{"x":2}]}');
    const object = await ns.get(Experiment, "hung");
    expect(shown(object).type).toBe("Succeeded");
    return object;
  }, 240_000);
  expect(status.currentOptimalTrial.parameterAssignments).toEqual([{ name: "x", value: "2" }]);
});
