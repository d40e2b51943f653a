import { kinds } from "../../shared/define/kinds.ts";
import { type Api, pathOf } from "../../shared/kube/api.ts";
import { isApiError } from "../../shared/kube/errors.ts";
import type { Kind, KubeObject } from "../../shared/kube/types.ts";
import { settleAll } from "../../shared/util/settle.ts";
import type { Territory } from "./objects.ts";

interface Discovery {
  items: {
    metadata: { name?: string };
    versions: {
      version: string;
      resources?: { resource: string; responseKind?: { kind: string }; scope: Kind["scope"]; verbs: string[] }[];
    }[];
  }[];
}

const MAX_SWEEPS = 50;

/**
 * Deletes a test's namespace and all in it, whatever finalizers and pods hold out. The namespace controller would
 * wait five seconds before it began, and then wait on those for ever.
 */
export async function removeTerritory(territory: Territory): Promise<void> {
  const { api, namespace: name, claimed } = territory;
  await api.delete(kinds.Namespace, { name });
  const claimedKinds = new Set([...claimed].map((each) => each.split("/")[0]));
  let left = (await discoverKinds(api)).filter(({ kind, scope }) =>
    scope === "Namespaced" ? true : claimedKinds.has(kind) && kind !== "CustomResourceDefinition",
  );
  for (let sweeps = 0; left.length > 0; sweeps++) {
    if (sweeps === MAX_SWEEPS) throw new Error(`namespace ${name} still holds ${left.map(({ plural }) => plural)}`);
    const found = await settleAll(left, (kind) => sweep(territory, kind));
    // A Job or ReplicaSet may have made one more pod as it went.
    const more = found.includes(true);
    left = left.filter(({ kind }, index) => found[index] || (more && kind === "Pod"));
  }
  await unlessGone(api.patch(kinds.Namespace, { name }, { metadata: { finalizers: null } }));
  const namespace = await api.get(kinds.Namespace, { name });
  if (!namespace) return;
  const path = pathOf(kinds.Namespace, { name, subresource: "finalize" });
  const metadata = { ...namespace.metadata, resourceVersion: undefined };
  await unlessGone(api.transport.request({ method: "PUT", path, body: { ...namespace, metadata, spec: {} } }));
}

/** Resolves with whether there was anything to delete. */
async function sweep(territory: Territory, kind: Kind): Promise<boolean> {
  const { api, namespace } = territory;
  const all = (await unlessGone(api.list(kind, { namespace, metadataOnly: true }))) ?? [];
  const isItself = ({ metadata }: KubeObject): boolean => kind.kind === "Namespace" && metadata.name === namespace;
  const held = all.filter((object) => territory.holds(kind, object.metadata.name) && !isItself(object));
  await settleAll(held, async ({ metadata }) => {
    await unlessGone(api.delete(kind, metadata, { gracePeriodSeconds: 0, propagationPolicy: "Background" }));
    if (metadata.finalizers?.length) await unlessGone(api.patch(kind, metadata, { metadata: { finalizers: null } }));
  });
  // Another Namespace is left to the namespace controller.
  return held.length > 0 && kind.kind !== "Namespace";
}

/** Another test may remove a CRD at any time. */
function unlessGone<T>(reply: Promise<T>): Promise<T | undefined> {
  return reply.catch((error) => (isApiError(error, 404) ? undefined : Promise.reject(error)));
}

async function discoverKinds(api: Api): Promise<Kind[]> {
  const accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
  const replies = await Promise.all(
    ["/api", "/apis"].map((path) => api.transport.request<Discovery>({ method: "GET", path, accept })),
  );
  const found = new Map<string, Kind>();
  for (const { metadata, versions } of replies.flatMap(({ items }) => items)) {
    const group = metadata.name ?? "";
    for (const { version, resources = [] } of versions) {
      for (const { resource: plural, responseKind, scope, verbs } of resources) {
        const id = `${plural}.${group}`;
        // Events are served by two groups.
        if (!responseKind || found.has(id) || id === "events.events.k8s.io") continue;
        if (!verbs.includes("list") || !verbs.includes("delete")) continue;
        found.set(id, { group, version, kind: responseKind.kind, plural, scope });
      }
    }
  }
  return [...found.values()];
}
