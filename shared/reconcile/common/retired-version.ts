import type { Api } from "../../kube/api.ts";
import { isServerErrorSaying } from "../../kube/errors.ts";
import type { Kind, KubeObject } from "../../kube/types.ts";

/** Whether an apply failed because the object's managedFields name a version that its CRD no longer has. */
export function namesRetiredVersion(error: unknown): boolean {
  return isServerErrorSaying(error, /invalid group\/version/);
}

/**
 * Moves every record in an object's managedFields to the version in which `live` was read, so that applies work
 * again, and gives the object as it then is. Any other Update would heal it too, but only because the API server then
 * throws all the records away. It answers 409 if the object has changed since it was read.
 */
export function dropRetiredVersions(api: Api, kind: Kind, live: KubeObject, manager: string): Promise<KubeObject> {
  const managedFields =
    live.metadata.managedFields?.map((record) => ({ ...record, apiVersion: live.apiVersion })) ?? [];
  return api.patchIfUnchanged(kind, live, { metadata: { managedFields } }, manager);
}
