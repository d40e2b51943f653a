import { join } from "node:path";
import { expect, vi } from "vitest";
import { applyManifests } from "../../infra/local/apply.ts";
import { writeKubeconfig } from "../../infra/local/components.ts";
import { rbacOf } from "../../infra/manifests/rbac.ts";
import { api, cluster } from "./cluster.ts";

const ACCOUNTS = ["watcher", "function", "run"];

/** A token of a service account, as its pod would get one. */
export async function tokenOf(namespace: string, name: string): Promise<string> {
  const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`;
  const reply = await api.transport.request({ method: "POST", path, body: { spec: { expirationSeconds: 7200 } } });
  return reply.status.token;
}

/** Asks the API server whether `{ user }` or `{ groups }` may do this. */
export async function isAllowed(who, resourceAttributes): Promise<boolean> {
  const path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
  const reply = await api.transport.request({ method: "POST", path, body: { spec: { ...who, resourceAttributes } } });
  return reply.status.allowed;
}

export const userOf = (namespace: string, name: string) => ({ user: `system:serviceaccount:${namespace}:${name}` });

/**
 * Applies what `manifests rbac` gives for these flags, and waits until it is in force. Returns each account's token and
 * the path of a kubeconfig in `folder`, under `watcher`, `function` and `run`.
 */
export async function installAccounts(app, flags, folder: string) {
  const objects = rbacOf(app, flags);
  await applyManifests(api, objects);
  // The authorizer reads roles and bindings from a cache. In `objects` each binding follows its role.
  for (const [index, { subjects, metadata }] of objects.entries()) {
    if (!subjects) continue;
    const [{ apiGroups, resources, resourceNames, verbs }] = objects[index - 1].rules;
    const [resource, subresource] = resources[0].split("/");
    const action = { group: apiGroups[0], resource, subresource, name: resourceNames?.[0], verb: verbs[0] };
    const who = userOf(flags.namespace, subjects[0].name);
    await vi.waitFor(
      async () => expect(await isAllowed(who, { ...action, namespace: metadata.namespace })).toBe(true),
      {
        timeout: 30_000,
      },
    );
  }
  const accounts = ACCOUNTS.map(async (account) => {
    const token = await tokenOf(flags.namespace, `${app.name}-${account}`);
    const kubeconfig = join(folder, `${account}.kubeconfig`);
    await writeKubeconfig(kubeconfig, { server: cluster.server, ca: cluster.ca, token });
    return [account, { token, kubeconfig }];
  });
  return Object.fromEntries(await Promise.all(accounts));
}
