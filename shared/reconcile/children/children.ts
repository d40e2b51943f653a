import type { Guard, Ownership, Target, Where } from "../../define/context.ts";
import { APPLIED_ANNOTATION, appliedBy, CONTROLLER_LABEL, controllerOf, OWNER_LABEL } from "../../define/identity.ts";
import { isApiError } from "../../kube/errors.ts";
import { alreadyApplied } from "../../kube/managed-fields.ts";
import { formatSelector } from "../../kube/selector.ts";
import type { Kind, KubeObject } from "../../kube/types.ts";
import { toJson } from "../../util/json.ts";
import { settleAll } from "../../util/settle.ts";
import { formatKey, NameTaken } from "../common/outcome.ts";
import type { Pass } from "../common/pass-input.ts";
import { listObjects } from "../common/reader.ts";
import type { Scope } from "../common/scope.ts";
import { inherit } from "../common/take-over.ts";
import { type Child, ownerLabels, prepareChild } from "./child-object.ts";
import { deleteObject, requireUnchanged, retryRaces } from "./edits.ts";
import { ChildOwnership } from "./ownership.ts";

export function isTerminatingNamespace(error: unknown): boolean {
  return isApiError(error, 403) && error.causes.includes("NamespaceTerminating");
}

/** The children of one primary object. */
export class Children {
  readonly #pass: Pass;
  readonly #scope: Scope;
  readonly #owner: KubeObject;
  readonly #ownership: ChildOwnership;

  constructor(pass: Pass, scope: Scope, owner: KubeObject) {
    this.#pass = pass;
    this.#scope = scope;
    this.#owner = owner;
    this.#ownership = new ChildOwnership(pass, scope, owner);
  }

  prepare(kind: Kind, input: unknown, options: Ownership): Child {
    return prepareChild(kind, input, this.#pass.identity, this.#owner, options);
  }

  /** `known` is a reading of it from this pass, if there is one. */
  apply(kind: Kind, child: Child, options: Guard & Ownership, known?: KubeObject): Promise<KubeObject> {
    const ownership = this.#ownership;
    return this.#racing(kind, child, options, known, async (found) => {
      requireUnchanged(this.#scope, options, found);
      if (!found) return this.#create(kind, child);
      let live = await this.#adopt(kind, found, true);
      const wanted = this.#keepOrphaned(child, live);
      if (!ownership.isMarked(live, wanted) || !ownership.hasApplied(live)) {
        live = await ownership.adopt(kind, live, wanted);
      }
      if (this.#matches(wanted, live)) return live;
      // With a uid, an apply can only update.
      const { uid, resourceVersion } = live.metadata;
      return this.#send(kind, wanted, options.ifUnchanged ? { uid, resourceVersion } : { uid });
    });
  }

  /** A primary that is being deleted must not put back the owner reference that an orphaning deletion removed. */
  #keepOrphaned(child: Child, live: KubeObject): Child {
    const { uid, deletionTimestamp } = this.#owner.metadata;
    if (!deletionTimestamp || controllerOf(live.metadata)) return child;
    const ownerReferences = child.metadata.ownerReferences?.filter((reference) => reference.uid !== uid);
    return toJson({ ...child, metadata: { ...child.metadata, ownerReferences } });
  }

  ensure(kind: Kind, child: Child, options: Ownership): Promise<KubeObject | undefined> {
    return this.#racing(kind, child, options, undefined, async (live) => {
      if (!live) return this.#create(kind, child);
      if (live.metadata.deletionTimestamp) return undefined;
      if (this.#ownership.isMarked(live, child)) return live;
      return this.#ownership.adopt(kind, live, this.#keepOrphaned(child, live));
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
    // With no status, nothing tells whether this owner's children have been adopted yet.
    const unsure = controller.takeOver?.length && !controller.for.statusSubresource;
    return this.#find(kind, where, unsure ? undefined : formatSelector(ownerLabels(identity, this.#owner)));
  }

  async #find(kind: Kind, where: Where, selector: string | undefined): Promise<KubeObject[]> {
    const found = await listObjects(
      this.#pass,
      this.#scope.api,
      kind,
      { ...where, selector },
      this.#owner.metadata.namespace,
    );
    const ours = found.filter((object) => this.#ownership.isOurs(object));
    return settleAll(ours, (object) => this.#adopt(kind, object, false));
  }

  /**
   * A child that fails holds up no other. It holds up pruning only in its own namespace, where what is to go may be
   * what it replaces, and a taken name does not even that. A dying namespace is passed over.
   */
  async sync(kind: Kind, inputs: readonly unknown[], options: Ownership): Promise<KubeObject[]> {
    const wanted = new Map<string, Child>();
    for (const child of inputs.map((input) => this.prepare(kind, input, options))) {
      const name = formatKey(child.metadata);
      if (wanted.has(name)) throw new Error(`ctx.sync was given ${kind.kind} ${name} twice`);
      wanted.set(name, child);
    }
    const owned = await this.owned(kind, { allNamespaces: options.ownerReference === false });
    const existing = new Map(owned.map((object) => [formatKey(object.metadata), object]));

    const failures: { error: unknown; namespace: string | undefined }[] = [];
    const applied = await settleAll([...wanted], ([name, child]) =>
      this.apply(kind, child, options, existing.get(name)).catch((error: unknown) => {
        const { namespace } = child.metadata;
        const passedOver = namespace !== this.#owner.metadata.namespace && isTerminatingNamespace(error);
        if (!passedOver) failures.push({ error, namespace });
      }),
    );
    const held = failures.filter(({ error }) => !(error instanceof NameTaken)).map(({ namespace }) => namespace);
    const unwanted = owned.filter(
      ({ metadata }) => !wanted.has(formatKey(metadata)) && !held.includes(metadata.namespace),
    );
    await settleAll(unwanted, (object) => deleteObject(this.#scope, kind, object));
    if (failures[0]) throw failures[0].error;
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

  /** Reads the child and acts on it, again if the write finds that it was created, changed or replaced meanwhile. */
  async #racing<T>(
    kind: Kind,
    child: Child,
    options: Ownership,
    known: KubeObject | undefined,
    act: (live: KubeObject | undefined) => Promise<T>,
  ): Promise<T> {
    const { namespace } = child.metadata;
    if (namespace && this.#pass.namespaces?.includes(namespace) === false) {
      throw new Error(
        `${kind.kind} ${formatKey(child.metadata)} would be neither watched nor pruned: add its namespace to LATCH_NAMESPACES`,
      );
    }
    return retryRaces(async (races) => {
      const live = races === 0 && known ? known : await this.#scope.api.get(kind, child.metadata);
      const refusal = live && (await this.#ownership.refusal(kind, live, options.adopt));
      if (refusal) throw refusal;
      return act(live);
    });
  }

  /** No object has resourceVersion 1, so this apply can only create. */
  #create(kind: Kind, child: Child): Promise<KubeObject> {
    return this.#send(kind, child, { resourceVersion: "1" });
  }

  #send(kind: Kind, child: Child, fence: object): Promise<KubeObject> {
    const fenced = { ...child, metadata: { ...child.metadata, ...fence } };
    return this.#scope.api.apply(kind, child.metadata, fenced, this.#pass.identity.manager);
  }

  /** Labels a child of ours that the watcher cannot see, and before an apply, inherits earlier managers' fields. */
  async #adopt(kind: Kind, live: KubeObject, applying: boolean): Promise<KubeObject> {
    const { controller, identity } = this.#pass;
    const { labels = {}, resourceVersion } = live.metadata;
    const managedFields = applying ? inherit(live, controller.takeOver ?? [], identity.manager, "") : undefined;
    const unlabelled = !applying && !(labels[CONTROLLER_LABEL] && labels[OWNER_LABEL]);
    if (!managedFields && !unlabelled) return live;
    const metadata = {
      resourceVersion,
      managedFields,
      labels: unlabelled ? ownerLabels(identity, this.#owner) : undefined,
    };
    return this.#scope.api.patch(kind, live.metadata, { metadata }, identity.manager);
  }

  #matches(child: Child, live: KubeObject): boolean {
    const { name: _name, namespace: _namespace, ...metadata } = child.metadata;
    const applied = metadata.annotations?.[APPLIED_ANNOTATION];
    const sameInput = applied !== undefined && applied === live.metadata.annotations?.[APPLIED_ANNOTATION];
    const set = appliedBy(live.metadata, this.#pass.identity.manager)?.fieldsV1;
    return alreadyApplied({ ...child, metadata }, live, set, sameInput);
  }
}
