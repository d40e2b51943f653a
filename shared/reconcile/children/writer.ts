import type { ApplyOptions } from "../../define/context.ts";
import { APPLIED_ANNOTATION, appliedBy } from "../../define/identity.ts";
import type { ApiError } from "../../kube/errors.ts";
import { alreadyApplied } from "../../kube/managed-fields.ts";
import type { Kind, KubeObject } from "../../kube/types.ts";
import type { Pass } from "../common/pass-input.ts";
import type { Scope } from "../common/scope.ts";
import { type Child, type Desired, withMarksOf } from "./child-object.ts";
import { isRace } from "./edits.ts";
import { keepLive, type LeftValues, leftValues, withLeftValues, withoutPaths } from "./leave.ts";
import type { ChildOwnership } from "./ownership.ts";
import { Recreation } from "./recreate.ts";
import { failedValidation, isMalformed, isNeverValid, isUnmergeable, neverValid, saysImmutable } from "./refusals.ts";
import { refusalOfCreate, repair } from "./repair.ts";

/** Creates and updates the children of one primary, and decides what follows when the API server refuses. */
export class ChildWriter {
  readonly #scope: Scope;
  readonly #manager: string;
  readonly #ownership: ChildOwnership;
  readonly #recreation: Recreation;

  constructor(pass: Pass, scope: Scope, owner: KubeObject, ownership: ChildOwnership) {
    this.#scope = scope;
    this.#manager = pass.identity.manager;
    this.#ownership = ownership;
    this.#recreation = new Recreation(pass, scope, owner);
  }

  /** Creates the child, or makes `live` match it. */
  async write(desired: Desired, live: KubeObject | undefined, options: ApplyOptions): Promise<KubeObject> {
    const { kind, child, leave } = desired;
    if (leave.length === 0) return live ? this.#update(desired, live, options) : this.#create(kind, child);
    const written = live
      ? await this.#update(desired, live, options)
      : await this.#create(kind, withValues(desired, this.#recreation.savedValues(kind, child)));
    if (!written.metadata.deletionTimestamp) await this.#recreation.forget(kind, child);
    return written;
  }

  async #create(kind: Kind, child: Child): Promise<KubeObject> {
    try {
      // No object has resourceVersion 1, so this apply can only create.
      return await this.#send(kind, child, { resourceVersion: "1" });
    } catch (error) {
      throw isNeverValid(error, child) ? neverValid(kind, child, error) : error;
    }
  }

  async #update(desired: Desired, found: KubeObject, options: ApplyOptions, repaired = false): Promise<KubeObject> {
    const { kind, leave } = desired;
    const child = this.#ownership.keepOrphaned(desired.child, found);
    const live = await this.#ownership.prepareForApply(kind, found, withMarksOf(child, withoutPaths(child, leave)));
    const { object, copied } = keepLive(child, leave, live, this.#manager);
    const wanted = withMarksOf(child, object);
    if (this.#matches(wanted, live)) return live;

    // With a uid, an apply can only update.
    const { uid, resourceVersion } = live.metadata;
    const fence = options.ifUnchanged || copied ? { uid, resourceVersion } : { uid };
    try {
      return await this.#send(kind, wanted, fence);
    } catch (error) {
      if (isMalformed(error)) throw neverValid(kind, child, error);
      const mergeRefused = failedValidation(error) || isUnmergeable(error);
      if (!mergeRefused || isRace(error) || repaired) throw error;
      return this.#converge(desired, live, options, error);
    }
  }

  /** The merge with `live` was refused. The fault is in what we sent, in what else `live` holds, or in the change. */
  async #converge(desired: Desired, live: KubeObject, options: ApplyOptions, refusal: ApiError): Promise<KubeObject> {
    const { kind, child, leave } = desired;
    const { api } = this.#scope;
    const values = leftValues(live, leave);
    const replacement = withValues(desired, values);
    const createRefusal = await refusalOfCreate(api, kind, replacement, live);
    if (isNeverValid(createRefusal, replacement)) {
      // A live value that we leave may be at fault, and its manager may yet change it.
      const asGiven = leave.length > 0 ? await refusalOfCreate(api, kind, child, live) : createRefusal;
      throw isNeverValid(asGiven, child) ? neverValid(kind, child, createRefusal) : refusal;
    }

    // A rule may say "immutable" in any words, so the wording only saves a search that would find nothing.
    const repaired = saysImmutable(refusal) ? undefined : await repair(api, kind, live, replacement, this.#manager);
    // The repair was fenced by resourceVersion, which is all that ifUnchanged asks for.
    if (repaired) return this.#update(desired, repaired, {}, true);

    if (!options.recreate) throw refusal;
    if (createRefusal) throw createRefusal;
    await this.#recreation.remove(kind, child, live, values);
    return this.#create(kind, replacement);
  }

  #send(kind: Kind, child: Child, fence: object): Promise<KubeObject> {
    const fenced = { ...child, metadata: { ...child.metadata, ...fence } };
    return this.#scope.api.apply(kind, child.metadata, fenced, this.#manager);
  }

  #matches(child: Child, live: KubeObject): boolean {
    const { name: _name, namespace: _namespace, ...metadata } = child.metadata;
    const applied = metadata.annotations?.[APPLIED_ANNOTATION];
    const sameInput = applied !== undefined && applied === live.metadata.annotations?.[APPLIED_ANNOTATION];
    const set = appliedBy(live.metadata, this.#manager)?.fieldsV1;
    return alreadyApplied({ ...child, metadata }, live, set, sameInput);
  }
}

function withValues({ child, leave }: Desired, values: LeftValues): Child {
  return withMarksOf(child, withLeftValues(child, leave, values));
}
