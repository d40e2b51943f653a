import { isDeepStrictEqual } from "node:util";
import { structuredPatch } from "diff";
import { stringify } from "yaml";
import { APPLIED_ANNOTATION } from "../../../shared/define/identity.ts";
import type { KubeObject } from "../../../shared/kube/types.ts";
import { conditionsOf } from "../../../shared/reconcile/status/conditions.ts";
import { isObject, type JsonObject, toJson } from "../../../shared/util/json.ts";
import type { Entry } from "./predict.ts";
import { LAST_APPLIED, MASK, type Secrets } from "./secrets.ts";

/** What would happen to one object. Secret values are masked, and noise is left out. */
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

/** `undefined` if the writes come to nothing that shows. */
export function changeOf({ live, current, released, notes }: Entry, secrets: Secrets): Change | undefined {
  const subject = current ?? live;
  if (!subject) return undefined;
  const action = actionOf(live, current);
  const shown = action === "delete" ? live?.metadata.deletionTimestamp && released : current;
  const [old, next] = [
    live && quiet(live),
    shown ? quiet(shown, shown.metadata.uid !== live?.metadata.uid) : undefined,
  ];
  if (action === "update" && isDeepStrictEqual(old, next)) return undefined;

  const { apiVersion, kind, metadata } = subject;
  const maskAt = masker(apiVersion === "v1" && kind === "Secret", secrets);
  const before = masked(old, next, "before", maskAt) ?? null;
  const after = masked(next, old, "after", maskAt) ?? null;
  const remarks = [...notes];
  if (action === "delete" && shown) remarks.push("it would lose its last finalizer, and go");
  if (action === "delete" && current?.metadata.finalizers) {
    remarks.push(`it would wait for its finalizers: ${current.metadata.finalizers.join(", ")}`);
  }
  const { namespace, name } = metadata;
  return { action, apiVersion, kind, namespace, name, before, after, diff: unified(before, after), notes: remarks };
}

function actionOf(live: KubeObject | undefined, current: KubeObject | undefined): Change["action"] {
  if (!live) return "create";
  if (current && current.metadata.uid !== live.metadata.uid) return "replace";
  return !current || (current.metadata.deletionTimestamp && !live.metadata.deletionTimestamp) ? "delete" : "update";
}

const NOISE = [
  "managedFields",
  "resourceVersion",
  "uid",
  "generation",
  "creationTimestamp",
  "deletionTimestamp",
  "deletionGracePeriodSeconds",
];
const CONDITION_TIMES = ["lastTransitionTime", "lastUpdateTime", "lastProbeTime", "lastHeartbeatTime"];

/** An object without its bookkeeping. The uid of a new one is made up, and a Job repeats it in its labels. */
function quiet(object: KubeObject, isNew = false): unknown {
  const text = JSON.stringify(object);
  const copy: KubeObject = JSON.parse(isNew ? text.replaceAll(object.metadata.uid, "(its uid)") : text);
  const drop = (from: object | undefined, ...fields: string[]): void => {
    for (const field of fields) delete (from as JsonObject | undefined)?.[field];
  };
  const { metadata } = copy;
  drop(metadata, ...NOISE);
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
    const names = top === "metadata" ? field === "name" || field === "namespace" : top === "kind";
    return typeof value === "string" && !names ? secrets.mask(value) : value;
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
  return other !== undefined && other !== value && maskAt(other, path) === shown ? `${shown} (${side})` : shown;
}

function unified(before: unknown, after: unknown): string {
  const options = { sortMapEntries: true, lineWidth: 0, aliasDuplicateObjects: false };
  const [from = "", to = ""] = [before, after].map((side) => (side ? stringify(side, options) : ""));
  const range = (start: number, count: number): string => `${count === 0 ? start - 1 : start},${count}`;
  return structuredPatch("", "", from, to, "", "", { context: 3 })
    .hunks.flatMap(({ oldStart, oldLines, newStart, newLines, lines }) => [
      `@@ -${range(oldStart, oldLines)} +${range(newStart, newLines)} @@`,
      ...lines,
    ])
    .join("\n");
}
