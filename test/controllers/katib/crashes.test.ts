import { kinds } from "kubelatch";
import { beforeAll, expect, test } from "vitest";
import { Experiment } from "../../../functions/controllers/katib/index.ts";
import { testCluster } from "../../support/cluster.ts";
import { installWorkloadCrds } from "../../support/workloads.ts";
import { app, create, PATIENT, shown } from "./fixtures.ts";

beforeAll(() => installWorkloadCrds("katib", "training"));

test.for([
  ["successful", undefined, "ExperimentMaxTrialsReached"],
  ["failing", { exitCode: 1 }, "ExperimentFailed"],
])("a %s experiment survives a crash or a lost reply at every write", { timeout: 900_000 }, async (given) => {
  const [, fate, reason] = given;
  const algorithm = { algorithmName: "random", algorithmSettings: [{ name: "random_state", value: "1" }] };
  const runs = new Map();
  const { survived } = await testCluster.checkCrashes({
    app,
    ...PATIENT,
    concurrency: 8,
    steps: [
      (ns) => create(ns, "one", { algorithm, maxFailedTrialCount: 1 }),
      (ns) =>
        ns.simulatePods(() => {
          runs.set(ns.name, (runs.get(ns.name) ?? 0) + 1);
          return fate;
        }),
    ],
    until: async (ns) =>
      shown(await ns.get(Experiment, "one")).reason === reason && (await ns.list(kinds.Job)).length === 0,
  });
  expect(new Set(runs.values())).toEqual(new Set([1]));
  for (const write of [/suggestions\/one\/status #1/, /PATCH trials\/[^/]+ #1/, /status #2/, /PATCH jobs/, /DELETE/]) {
    expect(survived.filter((fault) => write.test(fault)).length).toBeGreaterThanOrEqual(2);
  }
});
