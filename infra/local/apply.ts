import { type Api, pathOf } from "../../shared/kube/api.ts";
import { isApiError, isConnectionError } from "../../shared/kube/errors.ts";
import { isDnsLabel, isDnsSubdomain } from "../../shared/kube/names.ts";
import { apiVersionOf, type Condition, type Kind, type KubeObject } from "../../shared/kube/types.ts";
import { formatKey } from "../../shared/reconcile/common/outcome.ts";
import { pause } from "../../shared/util/alarm.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { messageOf } from "../../shared/util/text.ts";
import { type Manifest, sourceOf } from "./manifest-files.ts";

export { type Manifest, readManifests } from "./manifest-files.ts";

const MANAGER = "kubelatch-apply";
const SERVED_TIMEOUT = 60_000;
export const CRD: Kind = {
  group: "apiextensions.k8s.io",
  version: "v1",
  kind: "CustomResourceDefinition",
  plural: "customresourcedefinitions",
  scope: "Cluster",
};

interface LiveCrd extends KubeObject {
  spec: Pick<Kind, "group" | "scope"> & {
    names: Pick<Kind, "kind" | "plural">;
    versions: { name: string; served: boolean }[];
  };
  status?: { conditions?: Condition[] | null };
}

/** Applies CRDs, and resolves once their objects can be discovered and listed. */
export async function installCrds(api: Api, crds: readonly object[]): Promise<void> {
  await Promise.all(
    (crds as Manifest[]).map(async (crd) => {
      const { name } = crd.metadata;
      await withObjectInErrors(crd, () => api.apply(CRD, { name }, crd, MANAGER));
      await withObjectInErrors(crd, () => waitUntilServed(api, name));
    }),
  );
}

/** Fails as `installCrds` would if the server refuses any of these, but changes nothing. */
export async function checkCrds(api: Api, crds: readonly Manifest[]): Promise<void> {
  const query = { fieldManager: MANAGER, force: true, fieldValidation: "Strict", dryRun: "All" };
  const request = { method: "PATCH", contentType: "application/apply-patch+yaml", query } as const;
  const check = (crd: Manifest): Promise<unknown> =>
    api.transport.request({ ...request, path: pathOf(CRD, { name: crd.metadata.name }), body: crd });
  await Promise.all(crds.map((crd) => withObjectInErrors(crd, () => check(crd))));
}

/**
 * Applies objects with strict validation: CRDs, then namespaces, then the rest in order.
 * `namespace` is for those that name none. Resolves with the objects other than CRDs, as they then are.
 */
export async function applyManifests(
  api: Api,
  objects: readonly object[],
  { namespace = "default" }: { namespace?: string } = {},
): Promise<KubeObject[]> {
  const manifests = objects as Manifest[];
  const crds = manifests.filter(({ kind }) => kind === CRD.kind);
  const namespaces = manifests.filter(({ kind }) => kind === "Namespace");
  const others = manifests.filter(({ kind }) => kind !== CRD.kind && kind !== "Namespace");
  await installCrds(api, crds);
  const applied: KubeObject[] = [];
  for (const object of [...namespaces, ...others]) {
    await withObjectInErrors(object, async () => {
      const kind = await discover(api, object.apiVersion, object.kind);
      if (!kind) {
        throw new Error(`${object.apiVersion} has no such kind here. Check the spelling, or install its CRD first`);
      }
      const address = { name: object.metadata.name, namespace: object.metadata.namespace || namespace };
      applied.push(await api.apply(kind, address, object, MANAGER));
    });
  }
  return applied;
}

/** Runs `action`, and adds the object's name and source file to any error but a connection's. */
async function withObjectInErrors(object: Manifest, action: () => Promise<unknown>): Promise<void> {
  try {
    await action();
  } catch (error) {
    if (isConnectionError(error)) throw error;
    const what = `cannot apply ${object.kind} ${formatKey(object.metadata)}`;
    throw new SetupError([sourceOf(object), what, messageOf(error)].filter(Boolean).join(": "), { cause: error });
  }
}

async function discover(api: Api, apiVersion: string, kind: string): Promise<Kind | undefined> {
  const [version, group = "", ...extra] = apiVersion.split("/").reverse();
  if (!isDnsLabel(version) || (group && !isDnsSubdomain(group)) || extra.length > 0) return undefined;
  const found = await ignoreNotFound(
    api.transport.request<{ resources?: { name: string; kind: string; namespaced: boolean }[] }>({
      method: "GET",
      path: group ? `/apis/${group}/${version}` : `/api/${version}`,
    }),
  );
  const resource = found?.resources?.find((each) => each.kind === kind && !each.name.includes("/"));
  if (!resource) return undefined;
  return { group, version, kind, plural: resource.name, scope: resource.namespaced ? "Namespaced" : "Cluster" };
}

function ignoreNotFound<T>(reply: Promise<T>): Promise<T | undefined> {
  return reply.catch((error) => (isApiError(error, 404) ? undefined : Promise.reject(error)));
}

async function waitUntilServed(api: Api, name: string): Promise<void> {
  const deadline = Date.now() + SERVED_TIMEOUT;
  while (Date.now() < deadline) {
    const crd = await api.get<LiveCrd>(CRD, { name });
    const condition = (type: string) => crd?.status?.conditions?.find((each) => each.type === type);
    const names = condition("NamesAccepted");
    if (names?.status === "False") throw new Error(`${names.message} by another CRD of this group`);
    const isEstablished = condition("Established")?.status === "True";
    if (crd && isEstablished && (await isServed(api, crd))) return;
    await pause(50);
  }
  throw new Error(`it was not served within ${SERVED_TIMEOUT / 1000} s. See: kubectl describe crd ${name}`);
}

/** Discovery and the handlers each learn of a CRD a moment after it is established. */
async function isServed(api: Api, { spec }: LiveCrd): Promise<boolean> {
  for (const { name: version } of spec.versions.filter(({ served }) => served)) {
    const kind = { ...spec.names, group: spec.group, version, scope: spec.scope };
    if (!(await discover(api, apiVersionOf(kind), kind.kind))) return false;
    const list = api.transport.request({ method: "GET", path: pathOf(kind), query: { limit: 1 } });
    if (!(await ignoreNotFound(list))) return false;
  }
  return true;
}
