import { isDeepStrictEqual } from "node:util";
import { structuredPatch } from "diff";
import { stringify } from "yaml";
import { APPLIED_ANNOTATION } from "../../../shared/define/identity.ts";
import type { KubeObject } from "../../../shared/kube/types.ts";
import { conditionsOf } from "../../../shared/reconcile/status/conditions.ts";
import { isObject, type JsonObject, toJson } from "../../../shared/util/json.ts";
import type { Entry } from "./predict.ts";
import { LAST_APPLIED, MASK, type Secrets } from "./secrets.ts";

/** What would happen to one object. Secret values are masked, and bookkeeping is left out. */
export interface Change {
  action: "create" | "update" | "replace" | "delete";
  apiVersion: string;
  kind: string;
  namespace: string | undefined;
  name: string;
  before: unknown;
  after: unknown;
  /** The hunks of a unified diff of the two as YAML. */
  diff: string;
  notes: string[];
}

/** The change to one object, or `undefined` if its writes change nothing but bookkeeping. */
export function changeOf(entry: Entry, secrets: Secrets): Change | undefined {
  const { live, current } = entry;
  const subject = current ?? live;
  if (!subject) return undefined;
  const action = actionOf(live, current);
  const shown = action === "delete" ? finalizedVersion(entry) : current;
  const old = live && withoutBookkeeping(live);
  const next = shown && withoutBookkeeping(shown, shown.metadata.uid !== live?.metadata.uid);
  if (action === "update" && isDeepStrictEqual(old, next)) return undefined;

  const { apiVersion, kind, metadata } = subject;
  const maskAt = masker(apiVersion === "v1" && kind === "Secret", secrets);
  const before = masked(old, next, "before", maskAt) ?? null;
  const after = masked(next, old, "after", maskAt) ?? null;
  const notes = [...entry.notes];
  if (action === "delete" && shown) notes.push("it would lose its last finalizer, and go");
  if (action === "delete" && current?.metadata.finalizers) {
    notes.push(`it would wait for its finalizers: ${current.metadata.finalizers.join(", ")}`);
  }
  const { namespace, name } = metadata;
  return { action, apiVersion, kind, namespace, name, before, after, diff: unifiedDiff(before, after), notes };
}

/** The last version of an object that was already terminating, and that the pass would let go. */
function finalizedVersion({ live, finalized }: Entry): KubeObject | undefined {
  return live?.metadata.deletionTimestamp ? finalized : undefined;
}

function actionOf(live: KubeObject | undefined, current: KubeObject | undefined): Change["action"] {
  if (!live) return "create";
  if (!current) return "delete";
  if (current.metadata.uid !== live.metadata.uid) return "replace";
  const startsTerminating = current.metadata.deletionTimestamp && !live.metadata.deletionTimestamp;
  return startsTerminating ? "delete" : "update";
}

const BOOKKEEPING = [
  "managedFields",
  "resourceVersion",
  "uid",
  "generation",
  "creationTimestamp",
  "deletionTimestamp",
  "deletionGracePeriodSeconds",
];
const CONDITION_TIMES = ["lastTransitionTime", "lastUpdateTime", "lastProbeTime", "lastHeartbeatTime"];

/** A new object's uid comes from a dry run, so it is replaced wherever it occurs, as in a Job's labels. */
function withoutBookkeeping(object: KubeObject, isNew = false): unknown {
  const text = JSON.stringify(object);
  const copy: KubeObject = JSON.parse(isNew ? text.replaceAll(object.metadata.uid, "(its uid)") : text);
  const drop = (from: object | undefined, ...fields: string[]): void => {
    for (const field of fields) delete (from as JsonObject | undefined)?.[field];
  };
  const { metadata } = copy;
  drop(metadata, ...BOOKKEEPING);
  drop(metadata.annotations, APPLIED_ANNOTATION);
  for (const owner of metadata.ownerReferences ?? []) drop(owner, "uid");
  for (const condition of conditionsOf(copy)) drop(condition, ...CONDITION_TIMES);
  for (const field of ["annotations", "labels", "finalizers"] as const) {
    if (Object.keys(metadata[field] ?? {}).length === 0) drop(metadata, field);
  }
  return toJson(copy);
}

type MaskAt = (value: unknown, path: string[]) => unknown;

function masker(isSecret: boolean, secrets: Secrets): MaskAt {
  return (value, [top, field, key = ""]) => {
    if (isSecret && (top === "data" || top === "stringData")) return MASK;
    // Tools other than kubectl keep a copy of what they applied, too.
    if (field === "annotations" && (key === LAST_APPLIED || (isSecret && /applied|original/i.test(key)))) return MASK;
    const isName = top === "metadata" ? field === "name" || field === "namespace" : top === "kind";
    return typeof value === "string" && !isName ? secrets.mask(value) : value;
  };
}

/** Masks one side of a change. Where that would hide a difference from the `other`, the side's name shows it. */
function masked(value: unknown, other: unknown, side: string, maskAt: MaskAt, path: string[] = []): unknown {
  const descend = (item: unknown, step: string | number): unknown =>
    masked(item, (other as JsonObject | undefined)?.[step], side, maskAt, [...path, String(step)]);
  if (Array.isArray(value)) return value.map(descend);
  if (isObject(value)) return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, descend(item, key)]));
  if (value === undefined) return undefined;
  const shown = maskAt(value, path);
  const hidesDifference = other !== undefined && other !== value && maskAt(other, path) === shown;
  return hidesDifference ? `${shown} (${side})` : shown;
}

function unifiedDiff(before: unknown, after: unknown): string {
  const options = { sortMapEntries: true, lineWidth: 0, aliasDuplicateObjects: false };
  const from = before ? stringify(before, options) : "";
  const to = after ? stringify(after, options) : "";
  const range = (start: number, count: number): string => `${count === 0 ? start - 1 : start},${count}`;
  return structuredPatch("", "", from, to, "", "", { context: 3 })
    .hunks.flatMap(({ oldStart, oldLines, newStart, newLines, lines }) => [
      `@@ -${range(oldStart, oldLines)} +${range(newStart, newLines)} @@`,
      ...lines,
    ])
    .join("\n");
}
