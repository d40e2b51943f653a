import {
  APPLIED_ANNOTATION,
  appliedBy,
  CONTROLLER_LABEL,
  controllerOf,
  OWNER_ANNOTATION,
  OWNER_LABEL,
} from "../../define/identity.ts";
import { isApiError } from "../../kube/errors.ts";
import { type Kind, type KubeObject, type OwnerReference, resourceName } from "../../kube/types.ts";
import { toJson } from "../../util/json.ts";
import { formatKey, NameTaken, PassEnded } from "../common/outcome.ts";
import type { Pass } from "../common/pass-input.ts";
import type { Scope } from "../common/scope.ts";
import { claimFields, inherit } from "../common/take-over.ts";
import { type Child, ownerLabels, ownerReferenceTo } from "./child-object.ts";
import { repairManager } from "./repair.ts";

/** Decides which objects are one primary's children, and adopts and releases them. */
export class ChildOwnership {
  readonly #pass: Pass;
  readonly #scope: Scope;
  readonly #owner: KubeObject;
  /** The primaries that exist, by namespace. A pass lists them at most once, and only to adopt. */
  readonly #primaries = new Map<string | undefined, Promise<KubeObject[]>>();

  constructor(pass: Pass, scope: Scope, owner: KubeObject) {
    this.#pass = pass;
    this.#scope = scope;
    this.#owner = owner;
  }

  /**
   * Our label and an owner reference together make a child. One alone may be a user's copy or another operator's
   * child, so it counts only if we, or a controller that we take over from, wrote the object.
   */
  isOurs({ metadata }: KubeObject): boolean {
    const { identity, controller } = this.#pass;
    const label = metadata.labels?.[CONTROLLER_LABEL];
    const reference = controllerOf(metadata);
    const ownerUid = reference?.uid ?? metadata.labels?.[OWNER_LABEL];
    if (ownerUid !== this.#owner.metadata.uid) return false;
    if (label !== undefined && label !== identity.label) return false;
    // A copy always records who made it, so an object with no managedFields is the original, with its records wiped.
    if (label && (reference || !metadata.managedFields)) return true;
    const writers = [identity.manager, ...(controller.takeOver ?? [])];
    const records = metadata.managedFields ?? [];
    return records.some(({ manager = "", subresource }) => !subresource && writers.includes(manager));
  }

  /** Whether `live` is an ownerReference: false child that names this primary, perhaps under an earlier uid. */
  namesOwner({ metadata }: KubeObject): boolean {
    if (controllerOf(metadata) || metadata.labels?.[CONTROLLER_LABEL] !== this.#pass.identity.label) return false;
    return metadata.annotations?.[OWNER_ANNOTATION] === formatKey(this.#owner.metadata);
  }

  /** The error that says why `live` is neither ours nor free to adopt, if that is so. */
  async refusal(kind: Kind, live: KubeObject, adoptUnlabelled = false): Promise<NameTaken | undefined> {
    if (this.isOurs(live)) return undefined;
    const { metadata } = live;
    const taken = (why: string, advice: string): NameTaken =>
      new NameTaken(`${kind.kind} ${formatKey(metadata)} already exists and ${why}. It is left as it is. ${advice}`);
    const place = metadata.namespace ? ` -n ${metadata.namespace}` : "";
    const target = `${resourceName(kind)} ${metadata.name}${place}`;
    const { identity } = this.#pass;

    const holder = await this.#holderOf(live);
    if (holder) {
      const labels = ownerLabels(identity, this.#owner);
      const patch = { metadata: { ownerReferences: null, labels, annotations: { [OWNER_ANNOTATION]: null } } };
      const command = `kubectl patch ${target} --type merge -p '${JSON.stringify(patch)}'`;
      return taken(
        `belongs to ${holder}`,
        `Use another name, or hand it over once its owner is done with it: ${command}`,
      );
    }
    if (metadata.labels?.[CONTROLLER_LABEL] !== identity.label && !adoptUnlabelled) {
      const command = `kubectl label ${target} --overwrite ${CONTROLLER_LABEL}=${identity.label}`;
      return taken("has no owner", `Use another name, pass { adopt: true }, or hand it over: ${command}`);
    }
    if (metadata.deletionTimestamp) return taken("is being deleted", "Its name is free once its finalizers have run");
    if (this.#owner.metadata.deletionTimestamp) {
      const reference = ownerReferenceTo(this.#owner);
      const patch = { metadata: { ownerReferences: [reference], labels: ownerLabels(identity, this.#owner) } };
      const command = `kubectl patch ${target} --type merge -p '${JSON.stringify(patch)}'`;
      return taken(
        "has no owner",
        `A ${reference.kind} that is being deleted adopts nothing. To hand it over: ${command}`,
      );
    }
    return undefined;
  }

  /** Describes who else has `live`, if anyone does. */
  async #holderOf({ metadata }: KubeObject): Promise<string | undefined> {
    const { identity, controller } = this.#pass;
    const label = metadata.labels?.[CONTROLLER_LABEL];
    const reference = controllerOf(metadata);
    if (reference?.uid === this.#owner.metadata.uid) return label ?? "another controller";
    if (reference) return `${reference.kind} ${reference.name} (uid ${reference.uid})`;

    const otherController = label !== undefined && label !== identity.label;
    const named = metadata.annotations?.[OWNER_ANNOTATION];
    if (named !== undefined) {
      if (otherController) return `${named} of ${label}`;
      return named === formatKey(this.#owner.metadata) ? undefined : `${controller.for.kind} ${named}`;
    }

    // The owner reference may have been stripped from the child of a primary that still exists.
    const uid = metadata.labels?.[OWNER_LABEL];
    if (uid === undefined) return undefined;
    if (uid === this.#owner.metadata.uid) return otherController ? label : undefined;
    const primaries = await this.#listPrimaries(metadata.namespace ?? this.#owner.metadata.namespace);
    const living = primaries.find((primary) => primary.metadata.uid === uid);
    return living && `${controller.for.kind} ${living.metadata.name} (uid ${uid})`;
  }

  #listPrimaries(namespace: string | undefined): Promise<KubeObject[]> {
    const { api } = this.#scope;
    const list =
      this.#primaries.get(namespace) ?? api.list(this.#pass.controller.for, { namespace, metadataOnly: true });
    this.#primaries.set(namespace, list);
    return list;
  }

  /** Whether `live` has the labels, and the owner reference or annotation, that `child` would give it. */
  isMarked(live: KubeObject, child: Child): boolean {
    const { labels = {}, annotations = {} } = live.metadata;
    if (!labels[CONTROLLER_LABEL] || labels[OWNER_LABEL] !== this.#owner.metadata.uid) return false;
    if (!this.isOurs(live)) return false;
    // An orphaning deletion strips the owner reference, and putting it back would get the child collected.
    if (controllerOf(live.metadata) || this.#owner.metadata.deletionTimestamp) return true;
    return annotations[OWNER_ANNOTATION] !== undefined && !controllerOf(child.metadata);
  }

  /**
   * Marks `live` as ours and makes us the only manager of the fields that `child` sets, without changing its content.
   * The write is fenced by resourceVersion, so of two primaries that race for it only one wins.
   */
  async adopt(kind: Kind, found: KubeObject, child: Child): Promise<KubeObject> {
    const { identity } = this.#pass;
    if (!this.isMarked(found, child)) await this.#requireLivingOwner();
    const live = found.metadata.managedFields ? found : await this.#startTracking(kind, found);
    const recorded = appliedBy(live.metadata, identity.manager) !== undefined;
    const defaulted = recorded ? undefined : await this.#withDefaults(kind, child);
    const { annotations, ownerReferences = [] } = live.metadata;
    const isToOwner = ({ uid }: OwnerReference): boolean => uid === this.#owner.metadata.uid;
    const ourReference = child.metadata.ownerReferences?.filter(isToOwner) ?? [];
    const otherReferences = ownerReferences.filter((reference) => !isToOwner(reference));

    // The hash vouches for the values that we manage, and those that we are about to claim may have been edited.
    const hash = child.metadata.annotations?.[APPLIED_ANNOTATION];
    const staleHash = hash !== undefined && hash === annotations?.[APPLIED_ANNOTATION];
    const metadata = {
      labels: ownerLabels(identity, this.#owner),
      annotations: {
        [OWNER_ANNOTATION]: child.metadata.annotations?.[OWNER_ANNOTATION] ?? null,
        [APPLIED_ANNOTATION]: staleHash ? null : undefined,
      },
      ownerReferences: [...otherReferences, ...ourReference],
      managedFields: claimFields(live, child, defaulted, identity.manager),
    };
    return this.#patchMetadata(kind, live, metadata);
  }

  /** The content of `child` with the server's defaults, or `undefined` if a dry run under another name is refused. */
  async #withDefaults(kind: Kind, child: Child): Promise<object | undefined> {
    const renamed = { ...child, metadata: { generateName: "kubelatch-" } };
    try {
      const reply = await this.#scope.api.create(kind, child.metadata.namespace, renamed, undefined, { dryRun: true });
      return { ...reply, metadata: undefined, status: undefined };
    } catch (error) {
      if (isApiError(error)) return undefined;
      throw error;
    }
  }

  /** An object with no managedFields gets them at its first apply, even an empty one, as "before-first-apply". */
  #startTracking(kind: Kind, live: KubeObject): Promise<KubeObject> {
    const { name, uid, resourceVersion } = live.metadata;
    const metadata = { name, uid, resourceVersion };
    return this.#scope.api.apply(kind, live.metadata, { metadata }, this.#pass.identity.manager);
  }

  /** Adopts `found` if need be, and makes sure that our apply record holds all that leaving out should remove. */
  async prepareForApply(kind: Kind, found: KubeObject, child: Child): Promise<KubeObject> {
    const { controller, identity } = this.#pass;
    const earlier = [...(controller.takeOver ?? []), repairManager(identity.manager)];
    const managedFields = inherit(found, earlier, identity.manager, "");
    const live = managedFields ? await this.#patchMetadata(kind, found, { managedFields }) : found;
    // A child that was restored from a backup has no record of ours, even if the restore kept its owner.
    const recorded = appliedBy(live.metadata, identity.manager) !== undefined;
    // An apply does not remove an owner reference that an adoption added.
    const dropsReference = controllerOf(live.metadata) && !controllerOf(child.metadata);
    return recorded && !dropsReference && this.isMarked(live, child) ? live : this.adopt(kind, live, child);
  }

  /** A primary that is being deleted must not put back the owner reference that an orphaning deletion removed. */
  keepOrphaned(child: Child, live: KubeObject): Child {
    const { uid, deletionTimestamp } = this.#owner.metadata;
    if (!deletionTimestamp || controllerOf(live.metadata)) return child;
    const ownerReferences = child.metadata.ownerReferences?.filter((reference) => reference.uid !== uid);
    return toJson({ ...child, metadata: { ...child.metadata, ownerReferences } });
  }

  /** Labels a child of ours that the watcher cannot see, such as an earlier controller's. */
  async label(kind: Kind, live: KubeObject): Promise<KubeObject> {
    const { labels = {} } = live.metadata;
    if (labels[CONTROLLER_LABEL] && labels[OWNER_LABEL]) return live;
    return this.#patchMetadata(kind, live, { labels: ownerLabels(this.#pass.identity, this.#owner) });
  }

  /** Removes all that marks `live` as ours. */
  async release(kind: Kind, live: KubeObject): Promise<void> {
    const { ownerReferences } = live.metadata;
    const metadata = {
      labels: { [CONTROLLER_LABEL]: null, [OWNER_LABEL]: null },
      annotations: { [OWNER_ANNOTATION]: null, [APPLIED_ANNOTATION]: null },
      ownerReferences: ownerReferences?.filter(({ uid }) => uid !== this.#owner.metadata.uid),
    };
    await this.#patchMetadata(kind, live, metadata);
  }

  #patchMetadata(kind: Kind, live: KubeObject, changes: object): Promise<KubeObject> {
    const metadata = { ...changes, resourceVersion: live.metadata.resourceVersion };
    return this.#scope.api.patch(kind, live.metadata, { metadata }, this.#pass.identity.manager);
  }

  /**
   * Reads the primary again. If it was deleted with --cascade=orphan after this pass had read it, an owner reference
   * to it would make Kubernetes collect the very child that was meant to stay.
   */
  async #requireLivingOwner(): Promise<void> {
    const { metadata } = this.#owner;
    const current = await this.#scope.api.get(this.#pass.controller.for, metadata);
    const deletedSince = current?.metadata.deletionTimestamp && !metadata.deletionTimestamp;
    if (current?.metadata.uid === metadata.uid && !deletedSince) return;
    this.#scope.end(new PassEnded("again", "the object is being deleted"));
  }
}
