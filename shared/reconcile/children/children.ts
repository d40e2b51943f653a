import type { Guard, Ownership, Where } from "../../define/context.ts";
import { APPLIED_ANNOTATION, appliedBy, CONTROLLER_LABEL, controllerOf, OWNER_LABEL } from "../../define/identity.ts";
import { isApiError } from "../../kube/errors.ts";
import { alreadyApplied } from "../../kube/managed-fields.ts";
import { formatSelector } from "../../kube/selector.ts";
import type { Kind, KubeObject } from "../../kube/types.ts";
import { settleAll } from "../../util/settle.ts";
import { formatKey, NameTaken } from "../common/outcome.ts";
import type { Pass } from "../common/pass-input.ts";
import { listObjects } from "../common/reader.ts";
import type { Scope } from "../common/scope.ts";
import { inherit } from "../common/take-over.ts";
import { type Child, ownerLabels, prepareChild } from "./child-object.ts";
import { deleteObject, MAX_RACES, requireUnchanged } from "./edits.ts";

export function isTerminatingNamespace(error: unknown): boolean {
  return isApiError(error, 403) && error.causes.includes("NamespaceTerminating");
}

/** The children of one primary object. */
export class Children {
  readonly #pass: Pass;
  readonly #scope: Scope;
  readonly #owner: KubeObject;

  constructor(pass: Pass, scope: Scope, owner: KubeObject) {
    this.#pass = pass;
    this.#scope = scope;
    this.#owner = owner;
  }

  prepare(kind: Kind, input: unknown, options: Ownership): Child {
    return prepareChild(kind, input, this.#pass.identity, this.#owner, options);
  }

  /** `known` is a reading of it from this pass, if there is one. */
  apply(kind: Kind, child: Child, guard: Guard = {}, known?: KubeObject): Promise<KubeObject> {
    return this.#racing(kind, child, known, async (found) => {
      requireUnchanged(this.#scope, guard, found);
      if (!found) return this.#create(kind, child);
      const live = await this.#adopt(kind, found, true);
      if (this.#matches(child, live)) return live;
      // With a uid, an apply can only update.
      const { uid, resourceVersion } = live.metadata;
      return this.#send(kind, child, guard.ifUnchanged ? { uid, resourceVersion } : { uid });
    });
  }

  ensure(kind: Kind, child: Child): Promise<KubeObject | undefined> {
    return this.#racing(kind, child, undefined, async (live) => {
      if (!live) return this.#create(kind, child);
      return live.metadata.deletionTimestamp ? undefined : this.#adopt(kind, live, false);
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
    const ours = found.filter((object) => this.isOurs(object));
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
      this.apply(kind, child, {}, existing.get(name)).catch((error: unknown) => {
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

  /**
   * Our label and an owner reference together make a child. One alone may be a user's copy or another operator's
   * child, so it counts only if we, or a controller that we take over from, wrote the object.
   */
  isOurs({ metadata }: KubeObject): boolean {
    const { identity, controller } = this.#pass;
    const { [CONTROLLER_LABEL]: label, [OWNER_LABEL]: labelled } = metadata.labels ?? {};
    const referenced = controllerOf(metadata)?.uid;
    if ((label ?? identity.label) !== identity.label || (referenced ?? labelled) !== this.#owner.metadata.uid)
      return false;
    if (label && referenced) return true;
    const writers = [identity.manager, ...(controller.takeOver ?? [])];
    return (
      metadata.managedFields?.some(({ manager = "", subresource }) => !subresource && writers.includes(manager)) ??
      false
    );
  }

  requireOurs(kind: Kind, live: KubeObject): void {
    if (this.isOurs(live)) return;
    const owner = controllerOf(live.metadata);
    const label = live.metadata.labels?.[CONTROLLER_LABEL];
    let whose = owner ? `belongs to ${label ?? "another controller"}` : "has no owner";
    if (owner && owner.uid !== this.#owner.metadata.uid)
      whose = `belongs to ${owner.kind} ${owner.name} (uid ${owner.uid})`;
    throw new NameTaken(
      `${kind.kind} ${formatKey(live.metadata)} already exists and ${whose}. It is left as it is: delete it, or use another name`,
    );
  }

  /** Reads the child and acts on it, again if the write finds that it was created, changed or replaced meanwhile. */
  async #racing<T>(
    kind: Kind,
    child: Child,
    known: KubeObject | undefined,
    act: (live: KubeObject | undefined) => Promise<T>,
  ): Promise<T> {
    const { namespace } = child.metadata;
    if (namespace && this.#pass.namespaces?.includes(namespace) === false) {
      throw new Error(
        `${kind.kind} ${formatKey(child.metadata)} would be neither watched nor pruned: add its namespace to LATCH_NAMESPACES`,
      );
    }
    for (let races = 0; ; races++) {
      const live = races === 0 && known ? known : await this.#scope.api.get(kind, child.metadata);
      if (live) this.requireOurs(kind, live);
      try {
        return await act(live);
      } catch (error) {
        const replaced = isApiError(error, 422) && error.message.includes("metadata.uid");
        if (!(isApiError(error, 409) || replaced) || races >= MAX_RACES) throw error;
      }
    }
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
