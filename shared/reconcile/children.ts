import { TerminalError } from "../define/errors.ts";
import { appliedBy, CONTROLLER_LABEL, controllerOf, type Identity, OWNER_LABEL } from "../define/identity.ts";
import type { InputMeta } from "../define/resource.ts";
import type { Address, Api } from "../kube/api.ts";
import { isApiError } from "../kube/errors.ts";
import type { Kind, KubeObject } from "../kube/types.ts";
import { isObject, type JsonObject, toJson } from "../util/json.ts";
import { alreadyApplied } from "./fields.ts";
import { formatKey } from "./outcome.ts";

type Child = JsonObject & { metadata: InputMeta };

/** How often one call looks again after losing a race. */
const MAX_RACES = 5;

/** The children of one primary object. */
export class Children {
  readonly #api: Api;
  readonly #identity: Identity;
  readonly #owner: KubeObject;

  constructor(api: Api, identity: Identity, owner: KubeObject) {
    this.#api = api;
    this.#identity = identity;
    this.#owner = owner;
  }

  async apply(kind: Kind, input: unknown): Promise<KubeObject> {
    const child = this.#prepare(kind, input);
    for (let races = 0; ; races++) {
      const live = await this.#api.get(kind, child.metadata);
      if (live) this.#requireOurs(kind, live);
      if (live && this.#matches(child, live)) return live;
      // No object has resourceVersion 1, so that apply can only create. With a uid it can only update.
      const fence = live ? { uid: live.metadata.uid } : { resourceVersion: "1" };
      const fenced = { ...child, metadata: { ...child.metadata, ...fence } };
      try {
        return await this.#api.apply(kind, child.metadata, fenced, this.#identity.manager);
      } catch (error) {
        const replaced = isApiError(error, 422) && error.message.includes("metadata.uid");
        if (!(isApiError(error, 409) || replaced) || races >= MAX_RACES) throw error;
      }
    }
  }

  #isOurs({ metadata }: KubeObject): boolean {
    const { [CONTROLLER_LABEL]: label = this.#identity.label, [OWNER_LABEL]: labelled } = metadata.labels ?? {};
    return label === this.#identity.label && (controllerOf(metadata)?.uid ?? labelled) === this.#owner.metadata.uid;
  }

  #requireOurs(kind: Kind, live: KubeObject): void {
    if (this.#isOurs(live)) return;
    const owner = controllerOf(live.metadata);
    const whose =
      owner?.uid === this.#owner.metadata.uid
        ? `belongs to controller ${live.metadata.labels?.[CONTROLLER_LABEL]}`
        : owner
          ? `belongs to ${owner.kind} ${owner.name} (uid ${owner.uid})`
          : "has no owner";
    throw new Error(
      `${kind.kind} ${formatKey(live.metadata)} already exists and ${whose}. It is left as it is: delete it, or use another name`,
    );
  }

  #matches(child: Child, live: KubeObject): boolean {
    const { name: _name, namespace: _namespace, ...metadata } = child.metadata;
    const set = appliedBy(live.metadata, this.#identity.manager)?.fieldsV1;
    return alreadyApplied({ ...child, metadata }, live, set);
  }

  /** The object as it is sent: placed, labelled and owned. */
  #prepare(kind: Kind, input: unknown): Child {
    if (!isObject(input) || !isObject(input.metadata) || !input.metadata.name) {
      throw new TerminalError("InvalidChild", `a child ${kind.kind} needs metadata.name, the same on every pass`);
    }
    const { apiVersion: _apiVersion, kind: _kind, status: _status, ...child } = toJson(input as Child);
    const { labels, annotations, finalizers, ownerReferences = [] } = child.metadata;
    const owner = this.#owner;
    const reference = { apiVersion: owner.apiVersion, kind: owner.kind, name: owner.metadata.name };
    const metadata = {
      ...this.#place(kind, child.metadata),
      labels: { ...labels, [CONTROLLER_LABEL]: this.#identity.label, [OWNER_LABEL]: owner.metadata.uid },
      annotations: annotations && Object.keys(annotations).length > 0 ? annotations : undefined,
      finalizers: finalizers?.length ? finalizers : undefined,
      ownerReferences: [
        ...ownerReferences.filter(({ uid }) => uid !== owner.metadata.uid),
        { ...reference, uid: owner.metadata.uid, controller: true, blockOwnerDeletion: true },
      ],
    };
    return toJson({ ...(kind.kind === "Secret" && !kind.group ? withoutStringData(child) : child), metadata });
  }

  #place(kind: Kind, { name, namespace }: InputMeta): Address & { namespace?: string } {
    if (kind.scope === "Cluster") return { name };
    const home = this.#owner.metadata.namespace;
    if (!home && !namespace) {
      const why = `its owner is a cluster-scoped ${this.#owner.kind}`;
      throw new TerminalError("InvalidChild", `${kind.kind} ${name} needs metadata.namespace, as ${why}`);
    }
    if (home && namespace && namespace !== home) {
      throw new TerminalError(
        "InvalidChild",
        `${kind.kind} ${namespace}/${name} cannot have an owner in namespace ${home}: Kubernetes would delete it. Write it without an owner, and clean it up in finalize`,
      );
    }
    return { name, namespace: namespace || home };
  }
}

/** `stringData` is write-only, so a key left out of it later would stay in the Secret. */
function withoutStringData({ stringData, ...secret }: JsonObject): JsonObject {
  if (!isObject(stringData)) return secret;
  const encoded = Object.entries(stringData).map(([key, text]) => [key, Buffer.from(String(text)).toString("base64")]);
  return { ...secret, data: { ...(secret.data as object), ...Object.fromEntries(encoded) } };
}
