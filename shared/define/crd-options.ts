import { isDnsLabel } from "../kube/names.ts";

const COLUMN_TYPES = ["string", "integer", "number", "boolean", "date"] as const;
const REASONS = ["FieldValueInvalid", "FieldValueForbidden", "FieldValueRequired", "FieldValueDuplicate"] as const;

/** A column of `kubectl get`. */
export interface Column {
  name: string;
  /** Such as `".spec.replicas"`. */
  jsonPath: string;
  /** `"string"` unless given. A `"date"` is shown as an age. */
  type?: (typeof COLUMN_TYPES)[number];
  description?: string;
  /** Show it only with `-o wide`. */
  wide?: boolean;
}

/** A CEL rule, which the API server checks on each write. One that names `oldSelf` is checked on updates only. */
export interface Rule {
  /** Such as `"self.min <= self.max"`. */
  rule: string;
  message?: string;
  /** CEL that gives the message. */
  messageExpression?: string;
  reason?: (typeof REASONS)[number];
  /** The field below this one that the failure names, such as `".min"`. */
  fieldPath?: string;
  /** Check it on creation too, with `oldSelf` as a CEL optional. */
  optionalOldSelf?: boolean;
}

/** The options of a resource that only its CRD uses. */
export interface CrdOptions {
  /** Other names for kubectl, such as `["st"]`. */
  readonly shortNames?: readonly string[];
  /** Groups that kubectl lists it in, such as `["all"]`. */
  readonly categories?: readonly string[];
  /** Shown between Reason and Age. One named Ready, Reason or Age replaces that column. */
  readonly columns?: readonly Column[];
  /** Rules over the whole object. They can see `spec`, `status` and `metadata.name`. */
  readonly rules?: readonly Rule[];
}

/** A DNS label that starts with a letter. */
export const isWord = (text: string): boolean => isDnsLabel(text) && /^[a-z]/.test(text);

const isText = (text: unknown): text is string => typeof text === "string" && text.trim() !== "";

/** Each option is a list, and these find what is wrong with one of its items. */
const ITEM_CHECKS: Record<keyof CrdOptions, (item: never) => string | undefined> = {
  shortNames: faultInName,
  categories: faultInName,
  columns: faultInColumn,
  rules: faultInRule,
};

export function faultInCrdOptions(options: CrdOptions, external: boolean): string | undefined {
  for (const [option, faultInItem] of Object.entries(ITEM_CHECKS)) {
    const list = options[option as keyof CrdOptions];
    if (list === undefined) continue;
    if (external) return `${option} goes in a CRD, and an external resource gets none: remove it`;
    if (!Array.isArray(list)) return `${option} must be a list`;
    for (const [index, item] of list.entries()) {
      const fault = faultInItem(item as never);
      if (fault) return `${option}[${index}] ${fault}`;
    }
  }
  return undefined;
}

function faultInName(name: string): string | undefined {
  return isWord(name) ? undefined : "must be lower-case letters, digits and dashes, starting with a letter";
}

function faultInColumn(column: Column): string | undefined {
  if (!isText(column?.name)) return 'needs a name, as in { name: "URL", jsonPath: ".status.url" }';
  if (!isText(column.jsonPath) || !column.jsonPath.startsWith(".")) {
    return 'needs a jsonPath that starts with a dot, such as ".status.url"';
  }
  return COLUMN_TYPES.includes(column.type ?? "string") ? undefined : `needs a type among ${COLUMN_TYPES.join(", ")}`;
}

/** What the API server would refuse in a rule, short of compiling it. */
export function faultInRule(given: Rule): string | undefined {
  if (!isText(given?.rule)) return 'needs its CEL, as in { rule: "self.min <= self.max" }';
  const { rule, message, messageExpression, reason, optionalOldSelf } = given;
  const spansLines = (text: string): boolean => /[\r\n]/.test(text.trim());
  if (message !== undefined && (!isText(message) || spansLines(message))) return "needs a message of one line";
  if (spansLines(rule) && !message) return "spans lines, so it needs a message";
  if (messageExpression !== undefined && !isText(messageExpression)) return "has an empty messageExpression";
  if (reason !== undefined && !REASONS.includes(reason)) return `needs a reason among ${REASONS.join(", ")}`;
  if (optionalOldSelf !== undefined && !isTransition(given)) return "sets optionalOldSelf without using oldSelf";
  return undefined;
}

/** Whether the rule uses `oldSelf`, other than inside a string or as a field's name. */
export function isTransition({ rule }: Rule): boolean {
  return /(?<![.\w])oldSelf\b/.test(rule.replace(/"(\\.|[^"\\])*"|'(\\.|[^'\\])*'/g, ""));
}
