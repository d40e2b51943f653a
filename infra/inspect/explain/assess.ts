import { type Condition, type KubeObject, resourceName } from "../../../shared/kube/types.ts";
import { conditionsOf, findCondition } from "../../../shared/reconcile/status/conditions.ts";
import { isObject } from "../../../shared/util/json.ts";
import type { ServedKind } from "../discovery.ts";
import { PAUSED_ANNOTATION } from "../listing.ts";
import { BUILT_INS } from "./built-ins.ts";
import { finalizersOf } from "./finalizers.ts";
import { at, causeOf, type Health, type State, textOf } from "./health.ts";
import { statusManagers } from "./managers.ts";

const PAUSED = `paused by the annotation ${PAUSED_ANNOTATION}. Remove it to resume`;

/** What a True condition means, in the words of kstatus, JobSet, Kubeflow and Katib. The first match wins. */
const WHEN_TRUE: [State, RegExp][] = [
  ["stalled", /^Stalled$/],
  ["failed", /^(Failed|MetricsUnavailable|Killed)$/],
  ["finished", /^(Succeeded|Completed?|EarlyStopped)$/],
  ["suspended", /^Suspended$/],
  ["progressing", /^(Reconciling|Restarting\w*)$/],
];

const PHASES: [State, RegExp][] = [
  ["finished", /^(Succeed(ed)?|Completed?)$/],
  ["failed", /^(Failed|Error|Aborted|Terminated|Lost)$/],
  ["ready", /^(Ready|Active|Available|Bound|Open|Healthy)$/],
  ["progressing", /^(Inqueue|Unknown|\w+ing)$/],
];

/** Condition types whose healthy value is False. */
const NEGATIVE = /Fail|Error|Degraded|Stalled|Suspended|Paused|Pressure|Unavailable|Limited|Progress|ing(JobSet)?$/;

/** Kinds that run to an end, and have no condition until they do. */
const RUN_TO_COMPLETION = ["jobsets.jobset.x-k8s.io"];

/** Kubernetes' own groups have no dot, or end in k8s.io. The Gateway API is the CRD that does too. */
export const isBuiltIn = ({ kind: { group } }: ServedKind): boolean =>
  !group.includes(".") || (group.endsWith(".k8s.io") && !group.startsWith("gateway."));

/** The generation that the status describes, if it says. */
export function observedGeneration(object: KubeObject): number | undefined {
  const claims = [at(object.status, "observedGeneration"), findCondition(object, "Ready")?.observedGeneration];
  const claim = claims.find((each) => typeof each === "number");
  // A CRD's default of -1 says that none has been observed.
  return claim === undefined ? undefined : Math.max(0, claim);
}

/** How an object stands, going by its own metadata and status. */
export function assess(served: ServedKind, object: KubeObject): Health {
  const { generation = 0, deletionTimestamp } = object.metadata;
  const paused = object.metadata.annotations?.[PAUSED_ANNOTATION] === "true";
  if (deletionTimestamp) {
    const hold = whatBlocksDeletion(served, object);
    return { state: "deleting", detail: paused ? `${hold}; cleanup is ${PAUSED}` : hold };
  }
  if (paused) return { state: "suspended", detail: PAUSED };
  const name = resourceName(served.kind);
  const observed = observedGeneration(object);
  const blank = Object.keys(object.status ?? {}).length === 0;
  const expected = served.hasStatus && (!isBuiltIn(served) || served.kind.group === "apps");
  if (expected && (blank || observed === 0)) {
    return { state: "unseen", detail: "no controller has written its status" };
  }
  // A pod's status stops at the generation in which it ended.
  if (observed !== undefined && observed < generation && name !== "pods") {
    return { state: "unseen", detail: `its status is about generation ${observed}, and its spec is at ${generation}` };
  }
  const health = BUILT_INS.get(name)?.(object as never) ?? fromConditions(object) ?? fromPhase(object);
  if (!health && RUN_TO_COMPLETION.includes(name)) return { state: "progressing", detail: "running" };
  if (health && health.state !== "ready" && health.state !== "exists") return health;
  return fromOtherControllers(object) ?? health ?? { state: "exists", detail: "" };
}

/** `Ready` speaks for one controller. Any other of kubelatch's, known by its `app/controller`, has its own condition. */
function fromOtherControllers(object: KubeObject): Health | undefined {
  const { generation = 0 } = object.metadata;
  for (const { manager, fields } of statusManagers(object)) {
    if (!/^[a-z0-9-]+\/[a-z0-9-]+$/.test(manager) || fields.includes("conditions[Ready]")) continue;
    const own = conditionsOf(object).filter(({ type }) => fields.includes(`conditions[${type}]`));
    const done = own.find(({ status, reason }) => status === "True" && reason === "Reconciled");
    const report = done ?? own.find(({ type, status }) => status === "False" && !NEGATIVE.test(type));
    if (!report) continue;
    const { type, observedGeneration: observed = generation } = report;
    if (observed < generation) {
      const detail = `${type} is about generation ${observed}, and its spec is at ${generation}`;
      return { state: "unseen", detail, awaits: manager };
    }
    // One False condition cannot tell a pending pass from a terminal error, so both count as blocked.
    if (!done) return { state: "blocked", detail: `${manager} reports ${type} as False: ${causeOf(report)}` };
  }
  return undefined;
}

function whatBlocksDeletion(served: ServedKind, object: KubeObject): string {
  const held = finalizersOf(object).map(({ name, awaits }) => `finalizer ${name}, which awaits ${awaits}`);
  if (held.length === 0) return served.kind.kind === "Pod" ? "its kubelet has yet to stop it" : "its grace period runs";
  // A condition from before the deletion says nothing about the cleanup.
  const since = conditionsOf(object).filter(({ type, status, observedGeneration = 0, reason }) =>
    type.startsWith("Namespace")
      ? status === "True"
      : status === "False" && (reason === "Retrying" || observedGeneration >= (object.metadata.generation ?? 1)),
  );
  return [`held by ${held.join(", and ")}`, ...since.slice(0, 2).map(causeOf)].join("; ");
}

function fromConditions(object: KubeObject): Health | undefined {
  const conditions = conditionsOf(object);
  const find = (status: string, type: RegExp): Condition | undefined =>
    conditions.find((each) => each.status === status && type.test(each.type));
  const as = (state: State, condition: Condition): Health => ({ state, detail: causeOf(condition) || condition.type });

  // kubelatch's own reasons mean the same under any type, such as a second controller's.
  for (const condition of conditions) {
    const { type, status, reason, message } = condition;
    if (status !== (/^(Reconciling|Stalled|Failed)$/.test(type) ? "True" : "False")) continue;
    if (reason === "Retrying") return { state: "retrying", detail: textOf(message) };
    if (reason === "InvalidSpec") return as("stalled", condition);
  }
  for (const [state, type] of WHEN_TRUE) {
    const condition = find("True", type);
    if (condition) return as(state, condition);
  }
  const summary = findCondition(object, "Ready") ?? findCondition(object, "Available");
  if (summary) return summary.status === "True" ? { state: "ready", detail: "" } : as("progressing", summary);
  const stopped = find("False", /^Running$/);
  if (stopped) return as("blocked", stopped);
  const ended = find("False", /^Succeeded$/);
  if (ended) return as("failed", ended);
  const unmet = conditions.find(({ type, status }) => status !== "True" && !NEGATIVE.test(type));
  const underWay = unmet ?? find("True", /^Running$/) ?? find("True", /^Created$/);
  return underWay && as("progressing", underWay);
}

/** Older APIs have a phase instead of conditions. Volcano's keep it in `status.state`, with a reason beside it. */
function fromPhase({ status }: KubeObject): Health | undefined {
  const phase = [at(status, "phase"), at(status, "state", "phase"), at(status, "state")].find(
    (each) => typeof each === "string",
  );
  if (!phase) return undefined;
  const state = PHASES.find(([, pattern]) => pattern.test(phase))?.[0] ?? "exists";
  const fault = state === "progressing" ? notesOf(status)[0] : undefined;
  if (fault) return { state: "blocked", detail: fault };
  return { state, detail: [phase, causeOf(at(status, "state")) || causeOf(status)].filter(Boolean).join(": ") };
}

/** A JobFlow's conditions are a map by Job, in which a key with a capital is a reason instead. */
function notesOf(status: unknown): string[] {
  const map = at(status, "conditions");
  const notes = Object.entries(isObject(map) ? map : {}).filter(
    ([key, note]) => /^[A-Z]/.test(key) && at(note, "phase"),
  );
  return notes.map(([reason, note]) => `${reason}: ${textOf(at(note, "phase"))}`);
}
