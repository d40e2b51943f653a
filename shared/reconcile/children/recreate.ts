import { RECREATING_ANNOTATION } from "../../define/identity.ts";
import { type Kind, type KubeObject, resourceName } from "../../kube/types.ts";
import { hash } from "../../util/hash.ts";
import { formatKey } from "../common/outcome.ts";
import type { Pass } from "../common/pass-input.ts";
import type { Scope } from "../common/scope.ts";
import { type Child, isSecret } from "./child-object.ts";
import type { LeftValues } from "./leave.ts";

/**
 * Deletes children so that they can be created again. A finalizer or a crash can put the creation in a later pass,
 * when the old child can no longer be read, so its `leave` values wait in an annotation on the primary.
 */
export class Recreation {
  readonly #pass: Pass;
  readonly #scope: Scope;
  readonly #owner: KubeObject;
  readonly #annotations: Record<string, string | undefined>;

  constructor(pass: Pass, scope: Scope, owner: KubeObject) {
    this.#pass = pass;
    this.#scope = scope;
    this.#owner = owner;
    this.#annotations = { ...owner.metadata.annotations };
  }

  /** Deletes exactly this version of `live`, and throws if it has not gone yet. Its going wakes the primary. */
  async remove(kind: Kind, child: Child, live: KubeObject, values: LeftValues): Promise<void> {
    const { api } = this.#scope;
    const { uid, resourceVersion, deletionTimestamp } = live.metadata;
    // A Secret's values must not be copied to the primary, and we have no right to patch someone else's kind.
    const canSave = !isSecret(kind) && !this.#pass.controller.for.external;
    if (canSave && Object.keys(values).length > 0) await this.#save(kind, child, JSON.stringify(values));
    if (!deletionTimestamp) {
      await api.delete(kind, live.metadata, {
        preconditions: { uid, resourceVersion },
        propagationPolicy: "Background",
      });
      this.#pass.log.info({ kind: kind.kind, name: formatKey(live.metadata) }, "deleted a child, to create it again");
    }
    const remaining = await api.get(kind, live.metadata);
    if (remaining?.metadata.uid !== uid) return;
    const waitsFor = remaining.metadata.finalizers?.join(", ") ?? "its grace period";
    throw new Error(
      `${kind.kind} ${formatKey(live.metadata)} is being recreated, and the old one waits for ${waitsFor}`,
    );
  }

  /** The `leave` values of a child that was removed and has not been created again. */
  savedValues(kind: Kind, child: Child): LeftValues {
    const annotation = this.#annotationFor(kind, child);
    try {
      return { ...JSON.parse(this.#annotations[annotation] ?? "{}") };
    } catch {
      throw new Error(`the annotation ${annotation} must hold JSON. Remove it to create ${kind.kind} as it is given`);
    }
  }

  forget(kind: Kind, child: Child): Promise<void> {
    return this.#save(kind, child, undefined);
  }

  async #save(kind: Kind, child: Child, text: string | undefined): Promise<void> {
    const { controller, identity } = this.#pass;
    const annotation = this.#annotationFor(kind, child);
    if (this.#annotations[annotation] === text) return;
    const metadata = { uid: this.#owner.metadata.uid, annotations: { [annotation]: text ?? null } };
    await this.#scope.api.patch(controller.for, this.#owner.metadata, { metadata }, identity.manager);
    this.#annotations[annotation] = text;
  }

  #annotationFor(kind: Kind, child: Child): string {
    return `${RECREATING_ANNOTATION}-${hash([resourceName(kind), formatKey(child.metadata)])}`;
  }
}
