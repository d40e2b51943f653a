import type { ApplyOptions, Ownership, SyncOptions, Target, Where } from "../../define/context.ts";
import { stallReason, TerminalError } from "../../define/errors.ts";
import { pathOf } from "../../kube/api.ts";
import { isApiError } from "../../kube/errors.ts";
import { formatSelector } from "../../kube/selector.ts";
import type { Kind, KubeObject } from "../../kube/types.ts";
import { settleAll } from "../../util/settle.ts";
import { messageOf } from "../../util/text.ts";
import { formatKey, NameTaken } from "../common/outcome.ts";
import type { Pass } from "../common/pass-input.ts";
import { listObjects } from "../common/reader.ts";
import type { Scope } from "../common/scope.ts";
import { type Desired, ownerLabels, prepareChild } from "./child-object.ts";
import { deleteObject, requireUnchanged, retryRaces } from "./edits.ts";
import { ChildOwnership } from "./ownership.ts";
import { ChildWriter } from "./writer.ts";

export function isTerminatingNamespace(error: unknown): boolean {
  return isApiError(error, 403) && error.causes.includes("NamespaceTerminating");
}

/** The children of one primary object. */
export class Children {
  readonly #pass: Pass;
  readonly #scope: Scope;
  readonly #owner: KubeObject;
  readonly #ownership: ChildOwnership;
  readonly #writer: ChildWriter;

  constructor(pass: Pass, scope: Scope, owner: KubeObject) {
    this.#pass = pass;
    this.#scope = scope;
    this.#owner = owner;
    this.#ownership = new ChildOwnership(pass, scope, owner);
    this.#writer = new ChildWriter(pass, scope, owner, this.#ownership);
  }

  prepare(kind: Kind, input: unknown, options: SyncOptions): Desired {
    return prepareChild(kind, input, this.#pass.identity, this.#owner, options);
  }

  /** `known` is a reading of the child from this pass, if there is one. */
  apply(desired: Desired, options: ApplyOptions, known?: KubeObject): Promise<KubeObject> {
    return this.#readAndWrite(desired, options, known, (live) => {
      requireUnchanged(this.#scope, options, live);
      return this.#writer.write(desired, live, options);
    });
  }

  ensure(desired: Desired, options: Ownership): Promise<KubeObject | undefined> {
    const { kind, child } = desired;
    const ownership = this.#ownership;
    return this.#readAndWrite(desired, options, undefined, async (live) => {
      if (!live) return this.#writer.write(desired, undefined, {});
      if (live.metadata.deletionTimestamp) return undefined;
      if (ownership.isMarked(live, child)) return live;
      return ownership.adopt(kind, live, ownership.keepOrphaned(child, live));
    });
  }

  /** Labels an earlier controller's children, after which they are watched and listed like any of ours. */
  async adoptAll(): Promise<void> {
    await settleAll(this.#pass.controller.owns, (kind) =>
      this.#find(kind, {}, undefined).catch((error: unknown) => {
        // A kind that is not installed has no children.
        if (!isApiError(error, 404) || error.reason !== "") throw error;
      }),
    );
  }

  owned(kind: Kind, where: Where): Promise<KubeObject[]> {
    const { controller, identity } = this.#pass;
    // With no status, nothing tells whether an earlier controller's children have been labelled yet.
    const mayBeUnlabelled = controller.takeOver?.length && !controller.for.statusSubresource;
    const selector = mayBeUnlabelled ? undefined : formatSelector(ownerLabels(identity, this.#owner));
    return this.#find(kind, where, selector);
  }

  async #find(kind: Kind, where: Where, selector: string | undefined): Promise<KubeObject[]> {
    const home = this.#owner.metadata.namespace;
    const found = await listObjects(this.#pass, this.#scope.api, kind, { ...where, selector }, home);
    const ours = found.filter((object) => this.#ownership.isOurs(object));
    return settleAll(ours, (object) => this.#ownership.label(kind, object));
  }

  /**
   * A child that fails does not stop the others. It stops pruning in its own namespace, since an unwanted child there
   * may be the one that it replaces. A taken name stops no pruning, and a terminating namespace is skipped.
   */
  async sync(kind: Kind, inputs: readonly unknown[], options: SyncOptions): Promise<KubeObject[]> {
    const wanted = new Map<string, Desired>();
    for (const input of inputs) {
      const desired = this.prepare(kind, input, options);
      const name = formatKey(desired.child.metadata);
      if (wanted.has(name)) throw new Error(`ctx.sync was given ${kind.kind} ${name} twice`);
      wanted.set(name, desired);
    }
    const owned = await this.owned(kind, { allNamespaces: options.ownerReference === false });
    const existing = new Map(owned.map((object) => [formatKey(object.metadata), object]));

    const errors: unknown[] = [];
    const notPruned = new Set<string | undefined>();
    const applied = await settleAll([...wanted], ([name, desired]) =>
      this.apply(desired, options, existing.get(name)).catch((error: unknown) => {
        const { namespace } = desired.child.metadata;
        if (namespace !== this.#owner.metadata.namespace && isTerminatingNamespace(error)) return;
        errors.push(error);
        if (!(error instanceof NameTaken)) notPruned.add(namespace);
      }),
    );
    const unwanted = owned.filter(
      ({ metadata }) => !wanted.has(formatKey(metadata)) && !notPruned.has(metadata.namespace),
    );
    await settleAll(unwanted, (object) => deleteObject(this.#scope, kind, object));
    // A terminal error would end the retries that another child still needs.
    if (errors.length > 0) throw errors.find((error) => stallReason(error) === undefined) ?? errors[0];
    return applied.filter((object) => object !== undefined);
  }

  /** The error that says why `live` is not ours to patch, delete or release. A child that we could adopt is ours. */
  async refusal(kind: Kind, live: KubeObject): Promise<NameTaken | undefined> {
    // Nothing else would ever delete a child that has no owner reference, so even `finalize` may act on it.
    return this.#ownership.namesOwner(live) ? undefined : this.#ownership.refusal(kind, live);
  }

  async release(kind: Kind, { metadata }: Target): Promise<void> {
    const { name, namespace = this.#owner.metadata.namespace, uid } = metadata;
    await retryRaces(async () => {
      const live = await this.#scope.api.get(kind, { name, namespace });
      if (!live || (uid && uid !== live.metadata.uid)) return;
      if (await this.refusal(kind, live)) return;
      await this.#ownership.release(kind, live);
    });
  }

  /** Reads the child, and calls `write` if its name is ours to use. Both happen again after a lost race. */
  async #readAndWrite<T>(
    { kind, child }: Desired,
    { adopt }: Ownership,
    known: KubeObject | undefined,
    write: (live: KubeObject | undefined) => Promise<T>,
  ): Promise<T> {
    const { namespace } = child.metadata;
    try {
      pathOf(kind, child.metadata);
    } catch (error) {
      throw new TerminalError("InvalidChild", `a child's metadata can never be valid: ${messageOf(error)}`);
    }
    if (namespace && this.#pass.namespaces?.includes(namespace) === false) {
      throw new Error(
        `${kind.kind} ${formatKey(child.metadata)} would be neither watched nor pruned: add its namespace to LATCH_NAMESPACES`,
      );
    }
    return retryRaces(async (races) => {
      const live = races === 0 && known ? known : await this.#scope.api.get(kind, child.metadata);
      const refusal = live && (await this.#ownership.refusal(kind, live, adopt));
      if (refusal) throw refusal;
      return write(live);
    });
  }
}
