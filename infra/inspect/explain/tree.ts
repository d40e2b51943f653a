import { controllerOf, OWNER_LABEL } from "../../../shared/define/identity.ts";
import { formatSelector, type Selector } from "../../../shared/kube/selector.ts";
import { type KubeObject, resourceName } from "../../../shared/kube/types.ts";
import { preferred, type ServedKind } from "../discovery.ts";
import { isSecret } from "../listing.ts";
import { assess, isBuiltIn } from "./assess.ts";
import { type Health, isSettled, needsAttention, valueAt } from "./health.ts";
import type { ListCache } from "./list-cache.ts";

/** An object with its descendants, the unhealthy ones first. */
export interface TreeNode extends Health {
  served: ServedKind;
  object: KubeObject;
  children: TreeNode[];
}

/** The kind that each built-in workload makes. Its selector finds them however large the namespace is. */
const CHILD_KIND = new Map([
  ["deployments.apps", "replicasets.apps"],
  ["replicasets.apps", "pods"],
  ["statefulsets.apps", "pods"],
  ["daemonsets.apps", "pods"],
  ["jobs.batch", "pods"],
  ["cronjobs.batch", "jobs.batch"],
]);
/** Endpoints copy their Service's labels, so they would pass for children. */
const NEVER_CHILDREN = ["events", "events.events.k8s.io", "endpoints"];
const MAX_DEPTH = 6;
const MAX_PARENTS = 100;
/** Healthy siblings of one kind that are looked into, and shown. */
export const HEALTHY_SHOWN = 3;

/** Sorts troubled objects first and settled ones last. */
function urgency(health: Health): number {
  if (needsAttention(health)) return 0;
  return isSettled(health) ? 2 : 1;
}

const collator = new Intl.Collator("en", { numeric: true });

function nodeOf(served: ServedKind, object: KubeObject): TreeNode {
  return { served, object, children: [], ...assess(served, object) };
}

/** The tree under an object, a level at a time. */
export async function treeOf(
  lists: ListCache,
  all: ServedKind[],
  served: ServedKind,
  object: KubeObject,
): Promise<TreeNode> {
  const kinds = preferred(all).filter(
    ({ kind, verbs }) => verbs.includes("watch") && !NEVER_CHILDREN.includes(resourceName(kind)),
  );
  const root = nodeOf(served, object);
  const seen = new Set([object.metadata.uid]);
  // Owner references can form a cycle, and two lists can hold one child. A listed Secret has no uid.
  function isNew({ object: { metadata } }: TreeNode): boolean {
    if (metadata.uid && seen.has(metadata.uid)) return false;
    seen.add(metadata.uid);
    return true;
  }
  let level = object.metadata.uid ? [root] : [];
  let budget = MAX_PARENTS;
  for (let depth = 0; level.length > 0; depth++) {
    const parents = level.splice(0, depth < MAX_DEPTH ? budget : 0);
    budget -= parents.length;
    for (const { served } of level) lists.note("Children were not looked for under some", resourceName(served.kind));
    const childLists = await Promise.all(parents.map((parent) => childrenOf(lists, kinds, parent, parent === root)));
    for (const [index, parent] of parents.entries()) {
      parent.children = (childLists[index] ?? []).filter(isNew).sort(byUrgency);
    }
    level = parents.flatMap(({ children }) => worthExpanding(children)).sort(byUrgency);
  }
  return root;
}

function byUrgency(one: TreeNode, other: TreeNode): number {
  const title = ({ object }: TreeNode): string => `${object.kind}/${object.metadata.name}`;
  const idle = ({ object }: TreeNode): number => Number(valueAt(object.spec, "replicas") === 0);
  return urgency(one) - urgency(other) || idle(one) - idle(other) || collator.compare(title(one), title(other));
}

/** The siblings whose own children are looked for: all that are unsettled, and a few healthy ones of each kind. */
function worthExpanding(siblings: TreeNode[]): TreeNode[] {
  const healthy = new Map<ServedKind, number>();
  return siblings.filter((node) => {
    const { served } = node;
    if (isBuiltIn(served) && !CHILD_KIND.has(resourceName(served.kind))) return false;
    if (isSettled(node)) healthy.set(served, (healthy.get(served) ?? 0) + 1);
    return (healthy.get(served) ?? 0) <= HEALTHY_SHOWN || !isSettled(node);
  });
}

async function childrenOf(
  lists: ListCache,
  kinds: ServedKind[],
  parent: TreeNode,
  isRoot: boolean,
): Promise<TreeNode[]> {
  const { uid, namespace } = parent.object.metadata;
  const labels = `${OWNER_LABEL}=${uid}`;
  const childKind = CHILD_KIND.get(resourceName(parent.served.kind));
  // A label can be copied to a child's own children, so an owner reference overrules it.
  const isChild = ({ metadata }: KubeObject): boolean =>
    metadata.ownerReferences?.some((owner) => owner.uid === uid) ||
    (metadata.labels?.[OWNER_LABEL] === uid && !controllerOf(metadata));

  /** The objects of a kind that have kubelatch's owner label for the parent. */
  async function labelled({ kind }: ServedKind): Promise<KubeObject[]> {
    const everywhere = isRoot ? await lists.list(kind, { labels }) : undefined;
    const hasNamespace = Boolean(namespace) && kind.scope === "Namespaced";
    const inNamespace = async (): Promise<KubeObject[]> => {
      if (!hasNamespace) return [];
      return (await lists.list(kind, { namespace, labels })) ?? [];
    };
    if (!isSecret(kind)) {
      if (!isRoot) return [];
      return (everywhere ?? (await inNamespace())).filter(isChild);
    }
    // A Secret is listed by name alone, so a second list tells which of them are in the parent's namespace.
    const here = everywhere?.length === 0 ? [] : await inNamespace();
    const elsewhere = [...(everywhere ?? [])];
    for (const { metadata } of here) {
      const index = elsewhere.findIndex((each) => each.metadata.name === metadata.name);
      if (index >= 0) elsewhere.splice(index, 1);
    }
    return [...here, ...elsewhere];
  }

  /** The objects of a kind that may have an owner reference to the parent. */
  async function referring(served: ServedKind): Promise<KubeObject[]> {
    const { kind } = served;
    if (isSecret(kind) || (namespace && kind.scope === "Cluster")) return [];
    if (childKind) {
      if (childKind !== resourceName(kind)) return [];
      const selector = valueAt(parent.object.spec, "selector") as Selector | undefined;
      return (await lists.list(kind, { namespace, labels: selector && formatSelector(selector) })) ?? [];
    }
    const metadataList = (await lists.list(kind, { namespace, metadataOnly: true })) ?? [];
    const needsFullObjects = metadataList.some(isChild) && (served.hasStatus || !isBuiltIn(served));
    return needsFullObjects ? ((await lists.list(kind, { namespace })) ?? []) : metadataList;
  }

  const found = kinds.map(async (served) => {
    const [ours, others] = await Promise.all([isRoot || !childKind ? labelled(served) : [], referring(served)]);
    return [...ours, ...others.filter(isChild)].map((object) => nodeOf(served, object));
  });
  return (await Promise.all(found)).flat();
}
