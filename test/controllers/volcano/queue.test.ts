import { beforeAll, expect, test } from "vitest";
import { PodGroup, Queue } from "../../../functions/controllers/volcano/index.ts";
import { api, testNamespace, unique } from "../../support/cluster.ts";
import { installWorkloadCrds } from "../../support/workloads.ts";
import { only, PATIENCE } from "./support.ts";

beforeAll(() => installWorkloadCrds("volcano"), 180_000);

const NONE = { pending: 0, inqueue: 0, running: 0, completed: 0, unknown: 0 };

test("a Queue follows its PodGroups and keeps the scheduler's fields", { timeout: 300_000 }, async () => {
  const ns = await testNamespace(only("volcano-queue"));
  const [one, other] = [unique("queue"), unique("queue")];
  const allocated = { cpu: "2" };
  const group = (name, queue, phase) => ns.apply(PodGroup, { metadata: { name }, spec: { queue }, status: { phase } });
  const shows = (name, status) =>
    expect.poll(async () => (await ns.get(Queue, name)).status, { timeout: 120_000 }).toEqual({ ...NONE, ...status });
  for (const name of [one, other]) await ns.apply(Queue, { metadata: { name }, spec: { weight: 1 } });
  await api.patch(Queue, { name: one, subresource: "status" }, { status: { allocated } }, "vc-scheduler");
  await ns.run(PATIENCE);
  await shows(one, { state: "Open", allocated });

  const phases = ["Pending", "Inqueue", "Running", "Running", "Completed", "Unknown"];
  await Promise.all(phases.map((phase, index) => group(`g${index}`, one, phase)));
  const counts = { pending: 1, inqueue: 1, running: 2, completed: 1, unknown: 1 };
  await shows(one, { state: "Open", allocated, ...counts });

  await ns.patchStatus(Queue, other, { state: "Closing" });
  await shows(other, { state: "Closed" });

  await ns.patchStatus(Queue, one, { state: "Closing" });
  await group("g0", other, "Pending");
  await shows(one, { state: "Closing", allocated, ...counts, pending: 0 });
  await shows(other, { state: "Closed", pending: 1 });

  await Promise.all(phases.map((_phase, index) => ns.delete(PodGroup, `g${index}`)));
  await shows(one, { state: "Closed", allocated });
});
