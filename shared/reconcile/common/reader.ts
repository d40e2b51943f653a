import { requireAccess } from "../../define/access.ts";
import type { Reader, Where } from "../../define/context.ts";
import type { ObjectOf, Resource } from "../../define/resource.ts";
import type { Api } from "../../kube/api.ts";
import { formatSelector } from "../../kube/selector.ts";
import type { Kind, KubeObject } from "../../kube/types.ts";
import { parseObject } from "./parse.ts";
import type { Pass } from "./pass-input.ts";

/** One invalid object must not stop the passes of others that read it, so it is given as it is stored. */
export async function typed<K extends Resource>(kind: K, raw: KubeObject): Promise<ObjectOf<K>> {
  return kind.spec ? ((await parseObject(kind, raw)).object ?? raw) : raw;
}

export function allTyped<K extends Resource>(kind: K, raws: KubeObject[]): Promise<ObjectOf<K>[]> {
  return Promise.all(raws.map((raw) => typed(kind, raw)));
}

/** Lists in `home` unless told otherwise. "All namespaces" means all that this host looks after. */
export async function listObjects(
  { namespaces }: Pick<Pass, "namespaces">,
  api: Api,
  kind: Kind,
  options: Where & { selector?: string | undefined },
  home: string | undefined,
): Promise<KubeObject[]> {
  const namespace = options.allNamespaces ? undefined : (options.namespace ?? home);
  const places = kind.scope === "Namespaced" && namespace === undefined && namespaces ? namespaces : [namespace];
  const lists = await Promise.all(
    places.map((each) => api.list(kind, { namespace: each, selector: options.selector })),
  );
  return lists.flat();
}

/** The reads that a controller has declared. `home` is the namespace that they default to. */
export function createReader(
  pass: Pick<Pass, "controller" | "namespaces">,
  api: Api,
  home: string | undefined,
): Reader {
  return {
    async get(kind, name, { namespace = home } = {}) {
      requireAccess(pass.controller, kind, "get");
      const raw = await api.get(kind, { namespace, name });
      return raw && typed(kind, raw);
    },
    async list(kind, { selector, ...where } = {}) {
      requireAccess(pass.controller, kind, "list");
      return allTyped(
        kind,
        await listObjects(pass, api, kind, { ...where, selector: selector && formatSelector(selector) }, home),
      );
    },
  };
}
