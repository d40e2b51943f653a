import { inject, onTestFinished } from "vitest";
import { attachCluster, type NamespaceOptions, type TestNamespace } from "../../infra/testing/index.ts";
import { Api } from "../../shared/kube/api.ts";
import { connect } from "../../shared/kube/connect.ts";
import { unique } from "./local-rig.ts";

export { unique };

/** The control plane that all tests share. Keep to your own namespaces and API groups in it. */
export const cluster = inject("cluster");

/** The same, through the test kit. */
export const testCluster = await attachCluster(cluster);

/** A namespace that goes when the test ends. A concurrent test passes its own context's `onTestFinished`. */
export async function testNamespace(options?: NamespaceOptions, onFinished = onTestFinished): Promise<TestNamespace> {
  const ns = await testCluster.namespace(options);
  onFinished(() => ns.close());
  return ns;
}

/** An admin's client for the shared control plane. */
export const api = new Api(await connect({ kubeconfig: cluster.kubeconfig }));

/** Makes a fresh namespace and returns its name. */
export async function createNamespace(): Promise<string> {
  const name = unique("test");
  await api.transport.request({ method: "POST", path: "/api/v1/namespaces", body: { metadata: { name } } });
  return name;
}
