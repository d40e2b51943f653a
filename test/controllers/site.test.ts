import { defineApp, isConditionTrue, kinds } from "kubelatch";
import { beforeAll, expect, test } from "vitest";
import { Site, site } from "../../functions/controllers/site/site.ts";
import { testCluster, testNamespace } from "../support/cluster.ts";

const CHILDREN = [kinds.ConfigMap, kinds.Deployment, kinds.Service];
const app = defineApp({ name: "sites", controllers: [site] });

beforeAll(() => testCluster.install({ app }));

async function createSite(name = "hello") {
  const ns = await testNamespace({ app, labels: { "pod-security.kubernetes.io/enforce": "restricted" } });
  await ns.simulatePods((pod) => (pod.spec.containers[0].image === "missing" ? "pending" : "running"));
  await ns.run();
  await ns.apply(Site, { metadata: { name }, spec: { html: "<h1>héllo</h1>" } });
  return ns;
}

test("a Site becomes Ready under the restricted pod security standard", async () => {
  const ns = await createSite();
  const { status } = await ns.waitFor(Site, "hello", "Ready");
  expect(status).toMatchObject({ availableReplicas: 1, url: `http://hello.${ns.name}.svc` });
  expect((await ns.get(kinds.ConfigMap, "hello")).data).toEqual({ "index.html": "<h1>héllo</h1>" });
  const [pod] = await ns.list(kinds.Pod);
  expect(pod.metadata.labels).toMatchObject((await ns.get(kinds.Service, "hello")).spec.selector);
});

test("a Site scales up, and down to nothing", async () => {
  const ns = await createSite();
  for (const replicas of [3, 0]) {
    const { metadata } = await ns.patch(Site, "hello", { spec: { replicas } });
    const { status } = await ns.waitFor(Site, "hello", "Ready");
    expect(status).toMatchObject({ observedGeneration: metadata.generation, availableReplicas: replicas });
  }
  await expect.poll(() => ns.list(kinds.Pod)).toEqual([]);
});

test("a Site is not Ready while only its old pods are available", async () => {
  const ns = await createSite();
  await ns.waitFor(Site, "hello", "Ready");
  await ns.patch(Site, "hello", { spec: { image: "missing" } });
  await ns.waitFor(kinds.Deployment, "hello", ({ status }) => status.replicas === 2);
  const { status } = await ns.waitFor(Site, "hello", { type: "Ready", status: "False", reason: "RollingOut" });
  expect(status).toMatchObject({ observedGeneration: 2, availableReplicas: 1 });
  await ns.patch(Site, "hello", { spec: { image: "present" } });
  expect((await ns.waitFor(Site, "hello", "Ready")).status.observedGeneration).toBe(3);
});

test("a deleted child comes back", async () => {
  const ns = await createSite();
  await ns.waitFor(Site, "hello", "Ready");
  for (const kind of CHILDREN) {
    const { uid } = (await ns.get(kind, "hello")).metadata;
    await ns.delete(kind, "hello");
    await ns.waitFor(kind, "hello", ({ metadata }) => metadata.uid !== uid);
  }
  await ns.waitFor(kinds.Deployment, "hello", ({ status }) => status.availableReplicas === 1);
  await ns.waitFor(Site, "hello", "Ready");
});

test.each(["example.com", "1st", "a".repeat(64)])("the name %s stalls a Site before any child exists", async (name) => {
  const ns = await createSite(name);
  await ns.waitFor(Site, name, { type: "Ready", status: "False", reason: "InvalidName" });
  for (const kind of CHILDREN) expect(await ns.get(kind, name)).toBeUndefined();
});

test("a Site survives a crash or a lost reply at every write", { timeout: 300_000 }, async () => {
  const report = await testCluster.checkCrashes({
    app,
    steps: [
      (ns) => ns.simulatePods(),
      (ns) => ns.apply(Site, { metadata: { name: "hello" }, spec: { html: "one" } }),
      (ns) => ns.patch(Site, "hello", { spec: { html: "two", replicas: 2 } }),
    ],
    until: async (ns) => isConditionTrue(await ns.get(Site, "hello"), "Ready"),
  });
  const updates = ["configmaps/hello #2", "deployments/hello #2"];
  for (const write of [
    "configmaps/hello #1",
    "deployments/hello #1",
    "services/hello #1",
    "sites/hello/status #1",
    ...updates,
  ]) {
    expect(report.survived).toContain(`a crash before PATCH ${write}`);
    expect(report.survived).toContain(`losing the reply to PATCH ${write}`);
  }
});
