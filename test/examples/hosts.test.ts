import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { kinds } from "kubelatch";
import { expect, onTestFinished, test } from "vitest";
import { simulatePods } from "../../infra/local/pods.ts";
import { api, unique } from "../support/cluster.ts";
import { deploy, HOSTS, sharedApp } from "../support/hosts.ts";
import { until } from "../support/rig.ts";
import { startProvider } from "./provider.ts";
import { databaseStory, sharedSecretStory } from "./stories.ts";

// The app serves the whole cluster, so it is copied into an API group that no other test has.
const GROUP = `${unique("toolkit")}.test.example`;
const copyOf = (path) =>
  readFileSync(new URL(path, import.meta.url), "utf8")
    .replaceAll("examples.kubelatch.dev", GROUP)
    .replaceAll("../../examples/", "./");
const APP = sharedApp(copyOf("toolkit-app.ts"));
for (const file of ["database.ts", "shared-secret.ts"]) {
  writeFileSync(join(dirname(APP), file), copyOf(`../../examples/${file}`));
}

async function taskStory(rig, Task) {
  const simulator = await simulatePods(api, { namespace: rig.namespace, script: () => ({ exitCode: 0, log: "42\n" }) });
  onTestFinished(() => simulator.stop());
  const template = { spec: { restartPolicy: "Never", containers: [{ name: "main", image: "none" }] } };
  const managed = { labels: { managed: "yes" } };
  await api.create(kinds.ServiceAccount, rig.namespace, { metadata: { name: "one", labels: { counted: "yes" } } });
  await rig.put(Task, "unselected", { outputs: ["never"] });
  await rig.put(Task, "task", { template, outputs: ["a", "b"] });
  await rig.putStatus(Task, "task", { legacy: "stale" }, "earlier-controller");
  await rig.put(Task, "task", { template, outputs: ["a", "b"] }, managed);

  const { metadata, status } = await rig.condition(Task, "task");
  expect(status).toMatchObject({ log: "42\n", accounts: 1, owned: ["a", "b"] });
  expect(status.legacy).toBeUndefined();
  expect(metadata.labels).toEqual({ managed: "yes", outputs: "2" });
  expect((await rig.get(kinds.ConfigMap, "b")).data).toEqual({ log: "42\n" });
  expect(await rig.get(kinds.Pod, "task")).toMatchObject({
    metadata: { labels: { collected: "yes" } },
    status: { message: "collected" },
  });
  // The patches wake it again, so the event repeats.
  const repeated = expect.objectContaining({ reason: "Collected", series: expect.anything() });
  await until(async () => expect(await rig.events("task")).toContainEqual(repeated));

  await rig.put(Task, "task", { outputs: ["b"] }, managed);
  await rig.status(Task, "task", { log: "42\n", owned: ["b"] });
  await until(async () => expect(await rig.get(kinds.Pod, "task")).toBeUndefined());
  expect(await rig.get(kinds.ConfigMap, "a")).toBeUndefined();

  await rig.put(Task, "task", { outputs: ["b"] });
  await until(async () => expect((await rig.get(Task, "task")).metadata.finalizers).toBeUndefined());
  expect(await rig.get(kinds.ConfigMap, "b")).toBeUndefined();
  expect((await rig.get(Task, "unselected")).status).toEqual({ observedGeneration: -1 });
}

test.for(HOSTS)("the whole toolkit works on %s, from its bundle and under the generated RBAC", async (host) => {
  const provider = await startProvider({ defer: onTestFinished });
  const rig = await deploy(host, APP, { settings: provider.settings, everywhere: true });
  await Promise.all([
    databaseStory(rig, rig.kind("Database"), provider),
    sharedSecretStory(rig, rig.kind("SharedSecret")),
    taskStory(rig, rig.kind("Task")),
  ]);
  const output = Object.values(rig.processes).map((each) => each.stdout() + each.stderr());
  expect(output.join("")).not.toMatch(new RegExp(`forbidden|${provider.settings.PROVIDER_TOKEN}`, "i"));
});
