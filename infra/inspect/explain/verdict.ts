import type { KubeObject } from "../../../shared/kube/types.ts";
import { formatDuration } from "../../../shared/util/duration.ts";
import type { EventSummary } from "./events.ts";
import type { Member } from "./family.ts";
import { causeOf, isSettled, isTroubled, type State } from "./health.ts";
import { statusManagers } from "./managers.ts";

export interface Verdict {
  state: State;
  /** One line that names the deepest cause. */
  summary: string;
}

/** Their cause is in the object itself, whatever its children do. */
const OWN_FAULT: State[] = ["stalled", "retrying", "unseen", "suspended"];

const IS: Record<State, string> = {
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
  return Number.isNaN(ms) ? "" : ms < 1000 ? "0s" : formatDuration(ms).replace(/\.\d/, "");
}

/** `Kind/name`, with the namespace where it is not `home`. */
export function titleOf({ kind, metadata }: KubeObject, home: string | undefined): string {
  // Only a listed Secret has no uid, and its list does not give namespaces.
  const namespace = metadata.namespace ?? (metadata.uid ? home : "another namespace");
  return `${kind}/${metadata.name}${namespace === home ? "" : ` in ${namespace}`}`;
}

/** The descendant that best explains why `member` is as it is, or else `member` itself. */
export function culpritOf(member: Member): Member {
  const { state, children } = member;
  if (OWN_FAULT.includes(state) || state === "finished") return member;
  const causes = children.map((child) => ({ child, cause: culpritOf(child) }));
  const first = (wanted: (child: Member, cause: Member) => boolean): Member | undefined =>
    causes.find(({ child, cause }) => wanted(child, cause))?.cause;
  if (state === "deleting") return first((child) => child.state === "deleting") ?? member;
  if (state === "failed") return first((child) => child.state === "failed") ?? member;
  const trouble = first((_, cause) => isTroubled(cause));
  if (trouble || state === "ready" || state === "blocked") return trouble ?? member;
  // A failure is history once a sibling of its kind has taken its place, and always under a CronJob.
  const current = ({ served }: Member): boolean =>
    state !== "exists" && !children.some((other) => other.served === served && other.state === "progressing");
  // A schedule is in order while one of its runs is under way.
  const awaited = (child: Member): boolean =>
    !isSettled(child) && child.state !== "failed" && member.object.kind !== "CronJob";
  return (
    first((child) => child.state === "failed" && current(child)) ??
    first((child, cause) => awaited(child) && cause !== child) ??
    first(awaited) ??
    member
  );
}

/** The latest warning about `member`, unless its status has moved on since or already says as much. */
function warningOf({ object, state, detail }: Member, events: EventSummary[]): EventSummary | undefined {
  const about = `${object.kind}/${object.metadata.name}`;
  const warning = events.findLast((event) => event.about === about && event.type === "Warning");
  if (!warning || detail.includes(warning.message.replace(/\.\.\.$/, ""))) return undefined;
  const written = Math.max(...statusManagers(object).map(({ time }) => Date.parse(time ?? "") || 0));
  const open = ["unseen", "progressing", "exists", "deleting"].includes(state);
  return open && Date.parse(warning.time) >= written ? warning : undefined;
}

export function verdictOf(root: Member, culprit: Member, events: EventSummary[]): Verdict {
  const warning = warningOf(culprit, events);
  const { state, summary } = judge(root, culprit, warning !== undefined);
  const warned = warning ? ` Last warning, ${ageOf(warning.time)} ago: ${causeOf(warning)}` : "";
  return {
    state,
    summary: `${summary.replace(/[.\s]*$/, /[?]$/.test(summary) ? "" : ".")}${warned}`.replace(/\s+/g, " "),
  };
}

function judge(root: Member, culprit: Member, warned: boolean): Verdict {
  const { state, detail, object } = root;
  const colon = (text: string): string => (text ? `: ${text}` : "");
  if (culprit !== root) {
    const child = `${titleOf(culprit.object, object.metadata.namespace)}, which ${IS[culprit.state]}${colon(culprit.detail)}`;
    if (state === "ready") return { state, summary: `Ready, but see ${child}` };
    if (state === "failed") return { state, summary: `Failed${colon(detail.replace(/\.$/, ""))}. See ${child}` };
    if (state === "deleting") return { state, summary: `Deleting: ${detail}. It still has ${child}` };
    const stuck = isTroubled(culprit) || culprit.state === "failed";
    return { state: stuck ? "blocked" : "progressing", summary: `Waiting for ${child}` };
  }
  if (state === "unseen") {
    // A controller that can report only through events has seen it.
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
