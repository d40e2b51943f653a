import type { KubeObject } from "../../../shared/kube/types.ts";
import { formatDuration } from "../../../shared/util/duration.ts";
import type { EventSummary } from "./events.ts";
import { causeOf, isSettled, needsAttention, type State } from "./health.ts";
import { statusManagers } from "./metadata.ts";
import type { TreeNode } from "./tree.ts";

export interface Verdict {
  state: State;
  /** One line that names the deepest cause. */
  summary: string;
}

/** States whose cause is in the object itself, whatever its children do. */
const OWN_CAUSE: State[] = ["stalled", "retrying", "unseen", "suspended"];

const PHRASES: Record<State, string> = {
  ready: "is ready",
  finished: "has finished",
  exists: "exists",
  progressing: "is under way",
  suspended: "is suspended",
  blocked: "is blocked",
  retrying: "is retrying",
  stalled: "is stalled",
  unseen: "awaits its controller",
  failed: "has failed",
  deleting: "is being deleted",
};

/** How long ago, as kubectl's AGE column has it. Empty if `time` is not one. */
export function ageOf(time: string | undefined, now = Date.now()): string {
  const ms = now - Date.parse(time ?? "");
  if (Number.isNaN(ms)) return "";
  return ms < 1000 ? "0s" : formatDuration(ms).replace(/\.\d/, "");
}

/** `Kind/name`, with the namespace where it is not `home`. */
export function titleOf({ kind, metadata }: KubeObject, home: string | undefined): string {
  // Only a listed Secret has no uid, and its list does not give namespaces.
  const namespace = metadata.namespace ?? (metadata.uid ? home : "another namespace");
  return `${kind}/${metadata.name}${namespace === home ? "" : ` in ${namespace}`}`;
}

/** The descendant that best explains why `node` is as it is, or else `node` itself. */
export function rootCauseOf(node: TreeNode): TreeNode {
  const { state, children } = node;
  if (OWN_CAUSE.includes(state) || state === "finished") return node;
  const causes = children.map((child) => ({ child, cause: rootCauseOf(child) }));
  const first = (wanted: (child: TreeNode, cause: TreeNode) => boolean): TreeNode | undefined =>
    causes.find(({ child, cause }) => wanted(child, cause))?.cause;
  if (state === "deleting") return first((child) => child.state === "deleting") ?? node;
  if (state === "failed") return first((child) => child.state === "failed") ?? node;
  const trouble = first((_, cause) => needsAttention(cause));
  if (trouble || state === "ready" || state === "blocked") return trouble ?? node;
  // A failed child no longer matters once a sibling of its kind has replaced it, and never does under a CronJob.
  const current = ({ served }: TreeNode): boolean =>
    state !== "exists" && !children.some((other) => other.served === served && other.state === "progressing");
  // A CronJob is not waiting for a Job that is still running.
  const awaited = (child: TreeNode): boolean =>
    !isSettled(child) && child.state !== "failed" && node.object.kind !== "CronJob";
  return (
    first((child) => child.state === "failed" && current(child)) ??
    first((child, cause) => awaited(child) && cause !== child) ??
    first(awaited) ??
    node
  );
}

/** The latest warning about `node`, unless its status has moved on since or already says as much. */
function warningOf({ object, state, detail }: TreeNode, events: EventSummary[]): EventSummary | undefined {
  const about = `${object.kind}/${object.metadata.name}`;
  const warning = events.findLast((event) => event.about === about && event.type === "Warning");
  if (!warning || detail.includes(warning.message.replace(/\.\.\.$/, ""))) return undefined;
  const written = Math.max(...statusManagers(object).map(({ time }) => Date.parse(time ?? "") || 0));
  const mayBeUnexplained = ["unseen", "progressing", "exists", "deleting"].includes(state);
  return mayBeUnexplained && Date.parse(warning.time) >= written ? warning : undefined;
}

export function verdictOf(root: TreeNode, rootCause: TreeNode, events: EventSummary[]): Verdict {
  const warning = warningOf(rootCause, events);
  const { state, summary } = summarizeState(root, rootCause, warning !== undefined);
  const warned = warning ? ` Last warning, ${ageOf(warning.time)} ago: ${causeOf(warning)}` : "";
  const fullStop = summary.endsWith("?") ? "" : ".";
  const sentence = summary.replace(/[.\s]*$/, fullStop);
  return { state, summary: `${sentence}${warned}`.replace(/\s+/g, " ") };
}

function summarizeState(root: TreeNode, rootCause: TreeNode, warned: boolean): Verdict {
  const { state, detail, object } = root;
  const colon = (text: string): string => (text ? `: ${text}` : "");
  if (rootCause !== root) {
    const child = `${titleOf(rootCause.object, object.metadata.namespace)}, which ${PHRASES[rootCause.state]}${colon(rootCause.detail)}`;
    if (state === "ready") return { state, summary: `Ready, but see ${child}` };
    if (state === "failed") return { state, summary: `Failed${colon(detail.replace(/\.$/, ""))}. See ${child}` };
    if (state === "deleting") return { state, summary: `Deleting: ${detail}. It still has ${child}` };
    const stuck = needsAttention(rootCause) || rootCause.state === "failed";
    return { state: stuck ? "blocked" : "progressing", summary: `Waiting for ${child}` };
  }
  if (state === "unseen") {
    // A Warning event shows that a controller has seen the object, though it wrote no status.
    if (warned) return { state: "blocked", summary: `Blocked: ${detail}` };
    const last =
      root.awaits ?? statusManagers(object).find(({ fields }) => fields.includes("observedGeneration"))?.manager;
    return { state, summary: `Not seen yet: ${detail}. Is ${last ?? "its controller"} running, and watching it?` };
  }
  const OPENINGS: Partial<Record<State, string>> = {
    exists: detail ? "Exists" : "Exists, and does not report whether it is ready",
    progressing: "Under way",
    retrying: "Retrying after an error",
    stalled: "Stalled until it is changed",
  };
  const opening = OPENINGS[state] ?? state.replace(/^./, (letter) => letter.toUpperCase());
  return { state, summary: `${opening}${detail === opening ? "" : colon(detail)}` };
}
