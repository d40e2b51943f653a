import type { Api } from "../../shared/kube/api.ts";
import type { Kind } from "../../shared/kube/types.ts";

/** A kind that the API server serves. */
export interface ServedKind {
  kind: Kind;
  /** Its Kind, singular and plural, in lower case. */
  names: string[];
  shortNames: string[];
  verbs: string[];
  hasStatus: boolean;
}

export interface Discovery {
  /** In kubectl's order of preference, and each group's preferred version first. */
  served: ServedKind[];
  /** The API versions that did not answer. */
  broken: string[];
}

interface Group {
  metadata?: { name?: string };
  versions?: { version: string; freshness?: string; resources?: Resource[] }[];
}

interface Resource {
  resource: string;
  responseKind?: { kind?: string };
  scope: Kind["scope"];
  singularResource?: string;
  shortNames?: string[];
  verbs?: string[];
  subresources?: { subresource: string }[];
}

/** The reply to /api or /apis. It has `items` from Kubernetes 1.27 on, and the other fields before that. */
interface Root {
  items?: Group[];
  versions?: string[];
  groups?: { name: string; versions: { version: string }[] }[];
}

interface OldResource extends Pick<Resource, "shortNames" | "verbs"> {
  name: string;
  kind: string;
  namespaced: boolean;
  singularName: string;
}

const aggregated = (version: string): string =>
  `application/json;g=apidiscovery.k8s.io;v=${version};as=APIGroupDiscoveryList`;
const ACCEPT = `${aggregated("v2")},${aggregated("v2beta1")},application/json`;
const GROUP_TIMEOUT = 5000;

const discoveries = new WeakMap<Api, Promise<Discovery>>();

/** Every kind that the server has. It is asked once, and an aggregated API that is down is only left out. */
export function discover(api: Api): Promise<Discovery> {
  const discovery = discoveries.get(api) ?? read(api);
  discoveries.set(api, discovery);
  return discovery;
}

async function read(api: Api): Promise<Discovery> {
  const groups = await Promise.all(["/api", "/apis"].map((path) => groupsAt(api, path)));
  const discovery: Discovery = { served: [], broken: [] };
  for (const { metadata, versions = [] } of groups.flat()) {
    const group = metadata?.name ?? "";
    for (const { version, freshness, resources = [] } of versions) {
      if (freshness === "Stale") discovery.broken.push(`${group}/${version}`);
      for (const { resource: plural, responseKind, scope, singularResource, ...rest } of resources) {
        if (!responseKind?.kind) continue;
        discovery.served.push({
          kind: { group, version, kind: responseKind.kind, plural, scope },
          names: [singularResource || responseKind.kind.toLowerCase(), plural, responseKind.kind.toLowerCase()],
          shortNames: rest.shortNames ?? [],
          verbs: rest.verbs ?? [],
          hasStatus: rest.subresources?.some(({ subresource }) => subresource === "status") ?? false,
        });
      }
    }
  }
  return discovery;
}

async function groupsAt(api: Api, path: string): Promise<Group[]> {
  const root = await api.transport.request<Root>({ method: "GET", path, accept: ACCEPT });
  if (root.items) return root.items;
  const groups = root.groups ?? [{ name: "", versions: (root.versions ?? []).map((version) => ({ version })) }];
  const readVersion = (group: string, version: string): Promise<NonNullable<Group["versions"]>[number]> =>
    resourcesAt(api, [path, group, version].filter(Boolean).join("/")).then(
      (resources) => ({ version, resources }),
      () => ({ version, freshness: "Stale" }),
    );
  return Promise.all(
    groups.map(async ({ name, versions }) => ({
      metadata: { name },
      versions: await Promise.all(versions.map(({ version }) => readVersion(name, version))),
    })),
  );
}

async function resourcesAt(api: Api, path: string): Promise<Resource[]> {
  const signal = AbortSignal.timeout(GROUP_TIMEOUT);
  const { resources } = await api.transport.request<{ resources: OldResource[] }>({ method: "GET", path, signal });
  return resources
    .filter(({ name }) => !name.includes("/"))
    .map(({ name, kind, namespaced, singularName, ...rest }) => ({
      ...rest,
      resource: name,
      responseKind: { kind },
      scope: namespaced ? "Namespaced" : "Cluster",
      singularResource: singularName,
      subresources: resources.some((other) => other.name === `${name}/status`) ? [{ subresource: "status" }] : [],
    }));
}

/** Each kind once, in its preferred version. */
export function preferred(served: ServedKind[]): ServedKind[] {
  const seen = new Set<string>();
  return served.filter(({ kind }) => {
    const name = `${kind.plural}.${kind.group}`;
    if (seen.has(name)) return false;
    seen.add(name);
    return true;
  });
}
