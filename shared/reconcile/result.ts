import type { Controller } from "../define/controller.ts";
import type { ConditionInput, Result } from "../define/result.ts";
import { parseDuration } from "../util/duration.ts";
import { isObject, type JsonObject, toJson } from "../util/json.ts";
import { messageOf } from "../util/text.ts";
import { reportedTypes } from "./conditions.ts";
import type { Requeue } from "./outcome.ts";

/** A result that has been checked. Undefined `fields` or `conditions` keep the earlier ones. */
export interface Findings {
  fields?: JsonObject | undefined;
  conditions?: readonly ConditionInput[] | undefined;
  pending?: Result["pending"];
  requeue?: Requeue | undefined;
}

const PARTS = ["status", "conditions", "pending", "requeueAfter", "requeueAt"];

/** Checks what a controller returned. Apps are run without type checking, and a typo must not pass in silence. */
export function readResult(controller: Controller, returned: unknown): Findings {
  if (returned === undefined || returned === null) return {};
  if (!isObject(returned)) throw invalid(`${messageOf(returned)} is not an object`);
  const stray = Object.keys(returned).find((part) => !PARTS.includes(part));
  if (stray) throw invalid(`"${stray}" is not one of ${PARTS.join(", ")}`);

  const { status, pending, ...result } = returned as Result;
  if (pending && !isObject(pending)) throw invalid("pending must be { reason, message }");
  if (status !== undefined && !isObject(status)) throw invalid("status must be an object");
  if ((status || result.conditions) && !controller.for.statusSubresource) {
    throw invalid(`a ${controller.for.kind} has no status`);
  }
  // Other people's CRDs seldom allow null, and ours say where they do.
  const fields = status && toJson(status, { dropNulls: controller.for.external });
  let { conditions } = result;
  if (Array.isArray(fields?.conditions)) {
    conditions = [...fields.conditions, ...(conditions ?? [])];
    delete fields.conditions;
  }
  if (conditions) checkConditions(controller, conditions);
  return { fields, conditions, pending, requeue: readRequeue(result) };
}

function checkConditions(controller: Controller, conditions: readonly ConditionInput[]): void {
  if (!Array.isArray(conditions) || !conditions.every((each) => typeof each?.type === "string")) {
    throw invalid("conditions must be a list of { type, status, reason }");
  }
  const types = conditions.map(({ type }) => type);
  const repeated = types.find((type, index) => types.indexOf(type) !== index);
  if (repeated) throw invalid(`conditions holds ${repeated} twice`);
  const reserved = [
    ...reportedTypes(controller),
    ...(controller.for.external ? [] : ["Ready", "Reconciling", "Stalled"]),
  ];
  const taken = types.find((type) => reserved.includes(type));
  if (taken) throw invalid(`kubelatch keeps the ${taken} condition itself. Return pending, or throw, to change it`);
}

function readRequeue({ requeueAfter, requeueAt }: Pick<Result, "requeueAfter" | "requeueAt">): Requeue | undefined {
  if (requeueAt !== undefined) {
    if (requeueAfter !== undefined) throw invalid("give requeueAfter or requeueAt, not both");
    if (!(requeueAt instanceof Date) || Number.isNaN(requeueAt.getTime()))
      throw invalid("requeueAt must be a valid Date");
    return { at: requeueAt.getTime() };
  }
  if (requeueAfter === undefined) return undefined;
  const after = parseDuration(requeueAfter);
  if (after !== undefined) return { after };
  throw invalid(`requeueAfter is ${messageOf(requeueAfter)}, but must be milliseconds or a duration such as "30s"`);
}

function invalid(fault: string): Error {
  return new Error(`the controller returned an invalid result: ${fault}`);
}
