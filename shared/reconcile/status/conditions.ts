import type { Controller } from "../../define/controller.ts";
import type { Resource } from "../../define/resource.ts";
import type { ConditionInput } from "../../define/result.ts";
import type { Condition, KubeObject } from "../../kube/types.ts";
import { extend, isObject, toJson } from "../../util/json.ts";
import { truncate } from "../../util/text.ts";

/** What a pass reports of an object, in the three states that kstatus knows. */
export interface Readiness {
  state: "ready" | "reconciling" | "stalled";
  reason: string;
  message: string;
}

/** Whether this controller keeps `Ready`, `Reconciling`, `Stalled` and the top-level `observedGeneration`. */
export function keepsReadyCondition(controller: Controller): boolean {
  return controller.condition === "Ready" && !controller.for.external;
}

/** The condition types that kubelatch keeps on a kind, for whichever of its controllers reports `Ready`. */
export function kstatusTypes({ external }: Resource): string[] {
  return external ? [] : ["Ready", "Reconciling", "Stalled"];
}

/** The condition types that kubelatch keeps on a controller's behalf. */
export function reportedTypes(controller: Controller): string[] {
  if (keepsReadyCondition(controller)) return kstatusTypes(controller.for);
  return controller.condition ? [controller.condition] : [];
}

export function conditionsFor(controller: Controller, { state, reason, message }: Readiness): ConditionInput[] {
  if (!controller.condition) return [];
  const own = { type: controller.condition, status: state === "ready", reason, message };
  if (state === "ready" || !keepsReadyCondition(controller)) return [own];
  return [own, { type: state === "stalled" ? "Stalled" : "Reconciling", status: true, reason, message }];
}

/** An object's conditions. Some APIs have a map under that name, which is a field like any other. */
export function conditionsOf(object: { status?: unknown }): Condition[] {
  const conditions = isObject(object.status) ? object.status.conditions : undefined;
  return Array.isArray(conditions) ? conditions.filter((condition) => typeof condition?.type === "string") : [];
}

export function typesOf(conditions: readonly { type: string }[]): string[] {
  return conditions.map(({ type }) => type);
}

export function withTypes(conditions: Condition[], types: readonly string[]): Condition[] {
  return conditions.filter(({ type }) => types.includes(type));
}

export function withoutTypes(conditions: Condition[], types: readonly string[]): Condition[] {
  return conditions.filter(({ type }) => !types.includes(type));
}

/** An object's condition of this type, if it has one. */
export function findCondition(object: { status?: unknown } | undefined, type: string): Condition | undefined {
  return conditionsOf(object ?? {}).find((condition) => condition.type === type);
}

/**
 * Whether a condition is True. One that says it is about an earlier generation of the object does not count.
 *
 * @example
 * if (isConditionTrue(job, "Complete")) return { status: { done: true } };
 */
export function isConditionTrue(
  object: { metadata?: { generation?: number }; status?: unknown } | undefined,
  type: string,
): boolean {
  const { status, observedGeneration } = findCondition(object, type) ?? {};
  return status === "True" && (!observedGeneration || observedGeneration >= (object?.metadata?.generation ?? 0));
}

/** Makes any text a reason that the API server takes, so that reporting a failure cannot itself fail. */
export function legalReason(text: unknown): string {
  const words = String(text ?? "").replace(/[^A-Za-z0-9_,:]+(.?)/g, (_gap, next: string) => next.toUpperCase());
  const reason = words.replace(/^[^A-Za-z]+/, "").slice(0, 128);
  return reason.replace(/[,:]+$/, "") || "Unknown";
}

function conditionStatusOf({ status }: ConditionInput): Condition["status"] {
  if (typeof status !== "boolean") return status;
  return status ? "True" : "False";
}

/** Completes a condition for storing. Its transition time moves only when its status does. */
export function completeCondition(
  input: ConditionInput,
  object: KubeObject,
  generation: number | undefined,
  now: number,
): Condition {
  const status = conditionStatusOf(input);
  const before = findCondition(object, input.type);
  const since = before?.status === status ? before?.lastTransitionTime : undefined;
  const condition = extend(input, {
    status,
    reason: legalReason(input.reason),
    message: truncate(String(input.message ?? ""), 4096),
    observedGeneration: generation ?? input.observedGeneration,
    lastTransitionTime: input.lastTransitionTime ?? since ?? new Date(now).toISOString().replace(/\.\d+/, ""),
  });
  return toJson(condition, { dropNulls: true });
}
