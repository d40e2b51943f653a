import { beforeAll, expect, onTestFinished, test } from "vitest";
import app from "../../functions/app.ts";
import { Site } from "../../functions/controllers/site/site.ts";
import { installCrds } from "../../infra/local/apply.ts";
import { simulatePods } from "../../infra/local/pods.ts";
import { crdsOf } from "../../infra/manifests/crd.ts";
import { createLogger } from "../../shared/hosts/log.ts";
import { startRun } from "../../shared/hosts/run.ts";
import { readSettings } from "../../shared/hosts/settings.ts";
import { kinds } from "../../shared/kube/kinds.ts";
import { api, cluster, createNamespace } from "../support/cluster.ts";

const CHILDREN = [kinds.ConfigMap, kinds.Deployment, kinds.Service];

beforeAll(async () => {
  await installCrds(api, crdsOf(app));
  const settings = readSettings({ KUBECONFIG: cluster.kubeconfig, PORT: "0" });
  const host = await startRun({ app, build: "test", settings, log: createLogger({ level: "silent" }) });
  return () => host.stop();
});

async function createSite(name = "hello") {
  const namespace = await createNamespace();
  const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
  await api.patch(kinds.Namespace, { name: namespace }, { metadata: { labels } });
  const script = (pod) => (pod.spec.containers[0].image === "missing" ? "pending" : "running");
  const simulator = await simulatePods(api, { namespace, script });
  onTestFinished(() => simulator.stop());
  const address = { namespace, name };
  await api.create(Site, namespace, { metadata: { name }, spec: { html: "<h1>héllo</h1>" } });
  return {
    address,
    edit: (spec) => api.patch(Site, address, { spec }),
    state: () =>
      expect.poll(async () => {
        const { status } = await api.get(Site, address);
        const ready = status?.conditions?.find(({ type }) => type === "Ready");
        return { ...status, ready: ready?.status, reason: ready?.reason };
      }),
  };
}

test("a Site becomes Ready under the restricted pod security standard", async () => {
  const { address, state } = await createSite();
  await state().toMatchObject({ ready: "True", availableReplicas: 1, url: `http://hello.${address.namespace}.svc` });
  expect((await api.get(kinds.ConfigMap, address)).data).toEqual({ "index.html": "<h1>héllo</h1>" });
  const [pod] = await api.list(kinds.Pod, address);
  expect(pod.metadata.labels).toMatchObject((await api.get(kinds.Service, address)).spec.selector);
});

test("a Site scales up, and down to nothing", async () => {
  const { address, edit, state } = await createSite();
  for (const replicas of [3, 0]) {
    const { metadata } = await edit({ replicas });
    await state().toMatchObject({
      ready: "True",
      observedGeneration: metadata.generation,
      availableReplicas: replicas,
    });
  }
  await expect.poll(() => api.list(kinds.Pod, address)).toEqual([]);
});

test("a Site is not Ready while only its old pods are available", async () => {
  const { address, edit, state } = await createSite();
  await state().toMatchObject({ ready: "True" });
  await edit({ image: "missing" });
  await expect.poll(async () => (await api.get(kinds.Deployment, address)).status.replicas).toBe(2);
  await state().toMatchObject({ ready: "False", reason: "RollingOut", observedGeneration: 2, availableReplicas: 1 });
  await edit({ image: "present" });
  await state().toMatchObject({ ready: "True", observedGeneration: 3 });
});

test("a deleted child comes back", async () => {
  const { address, state } = await createSite();
  await state().toMatchObject({ ready: "True" });
  for (const kind of CHILDREN) {
    const { uid } = (await api.get(kind, address)).metadata;
    await api.delete(kind, address);
    await expect.poll(async () => (await api.get(kind, address))?.metadata.uid ?? uid).not.toBe(uid);
  }
  await expect.poll(async () => (await api.get(kinds.Deployment, address)).status.availableReplicas).toBe(1);
  await state().toMatchObject({ ready: "True" });
});

test.each(["example.com", "1st", "a".repeat(64)])("the name %s stalls a Site before any child exists", async (name) => {
  const { address, state } = await createSite(name);
  await state().toMatchObject({ ready: "False", reason: "InvalidName" });
  for (const kind of CHILDREN) expect(await api.get(kind, address)).toBeUndefined();
});
