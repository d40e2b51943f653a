import { join } from "node:path";
import { expect } from "vitest";
import { api, cluster, createNamespace, unique } from "../support/cluster.ts";
import { type Started, startProcess, tempFolder } from "../support/process.ts";

/** The settings that point a command at the shared control plane. */
export const env = { KUBECONFIG: cluster.kubeconfig };

export const uniqueGroup = (): string => `${unique("cli")}.example.com`;

/** Runs kubectl as an admin, and returns what it printed. */
export async function kubectl(...args: string[]): Promise<string> {
  const run = startProcess(cluster.kubectl, ["--cache-dir", tempFolder(), ...args], { env });
  expect(await run.exited, run.stderr()).toBe(0);
  return run.stdout();
}

async function apply(text: string): Promise<void> {
  await kubectl("apply", "--validate=strict", "-f", join(tempFolder({ "objects.yaml": text }), "objects.yaml"));
}

/** Installs what a `manifests crds` command prints, and makes one Widget of size 3 in a fresh namespace. */
export async function installWidget(manifests: Started, group: string) {
  expect(await manifests.exited, manifests.stderr()).toBe(0);
  await apply(manifests.stdout());
  const path = `/apis/${group}/v1`;
  await expect.poll(() => api.transport.request({ method: "GET", path })).toBeDefined();
  const namespace = await createNamespace();
  const widgets = `${path}/namespaces/${namespace}/widgets`;
  const body = { apiVersion: `${group}/v1`, kind: "Widget", metadata: { name: "one" }, spec: { size: 3 } };
  await api.transport.request({ method: "POST", path: widgets, body });
  return {
    key: `${namespace}/one`,
    status: async () => (await api.transport.request({ method: "GET", path: `${widgets}/one` })).status,
  };
}

/** The status of that Widget once it is reconciled. */
export const READY = { seen: 3, conditions: [{ type: "Ready", status: "True" }] };
