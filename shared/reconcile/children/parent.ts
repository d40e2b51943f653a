import type { Api } from "../../kube/api.ts";
import type { KubeObject } from "../../kube/types.ts";
import { extend } from "../../util/json.ts";
import type { Pass } from "../common/pass-input.ts";
import type { Scope } from "../common/scope.ts";

/** One pass on one primary, as all work on that primary's children needs it. */
export interface Parent extends Pass {
  readonly scope: Scope;
  readonly api: Api;
  /** The primary, as the pass read it. */
  readonly owner: KubeObject;
  /** Its annotations, with what this pass has since saved there for children that it recreates. */
  readonly ownerAnnotations: Record<string, string | undefined>;
  /** The primaries that exist, by namespace. A pass lists them at most once, and only to adopt. */
  readonly primaries: Map<string | undefined, Promise<KubeObject[]>>;
}

export function parentOf(pass: Pass, scope: Scope, owner: KubeObject): Parent {
  const ownerAnnotations = { ...owner.metadata.annotations };
  return extend(pass, { scope, api: scope.api, owner, ownerAnnotations, primaries: new Map() });
}
