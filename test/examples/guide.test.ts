import { kinds } from "kubelatch";
import { expect } from "vitest";
import { Pool } from "../../docs/snippets/crd-options.ts";
import { Worker, worker } from "../../docs/snippets/guide.ts";
import { simulatePods } from "../../infra/local/pods.ts";
import { api } from "../support/cluster.ts";
import { test, until } from "../support/rig.ts";

const template = { metadata: { labels: { team: "a" } }, spec: { containers: [{ name: "main", image: "none" }] } };

test("the guide's Worker waits for its ConfigMap, and restarts when it changes", async ({ rig }) => {
  const simulator = await simulatePods(api, { namespace: rig.namespace });
  rig.defer(() => simulator.stop());
  await rig.install(Worker);
  await rig.start([worker]);
  const configure = (level) =>
    api.apply(kinds.ConfigMap, rig.at("config"), { metadata: { name: "config" }, data: { level } }, "user");
  const podMetadata = async () => (await rig.get(kinds.Deployment, "a")).spec.template.metadata;

  await rig.put(Worker, "a", { config: "config", template });
  await rig.condition(Worker, "a", { reason: "NoConfig" });
  await configure("low");
  expect((await rig.condition(Worker, "a")).status.available).toBe(1);
  const before = await podMetadata();
  expect(before.labels.team).toBe("a");
  await configure("high");
  await until(async () => expect((await podMetadata()).annotations).not.toEqual(before.annotations));
});

test("the API server takes the documented rules and keys", async ({ rig }) => {
  await rig.install(Pool);
  const spec = { zone: "a", size: { min: 2, max: 1 }, ports: [], template };
  await expect(rig.put(Pool, "a", spec)).rejects.toThrow("min exceeds max");
});
