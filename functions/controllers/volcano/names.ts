import { type ObjectMeta, TerminalError } from "kubelatch";

/** On each Job, as a label and as an annotation. */
export const TEMPLATE_LABEL = "volcano.sh/createdByJobTemplate";
export const FLOW_LABEL = "volcano.sh/createdByJobFlow";

/** The longest label value. */
export const MAX_LABEL = 63;

type Named = Pick<ObjectMeta, "name" | "namespace">;

/** The name of a step's Job. */
export const jobName = (flow: Named, step: string): string => `${flow.name}-${step}`;

/** How a Job's labels refer to a JobFlow or a JobTemplate. */
export const labelValue = ({ namespace, name }: Named): string => `${namespace}.${name}`;

/** Refuses a field from which a label would be made that is too long. */
export function requireLabel(field: string, value: string): void {
  if (value.length <= MAX_LABEL) return;
  throw new TerminalError(
    "InvalidName",
    `${field} is too long: "${value}" is used as a label, and has ${value.length} characters where ${MAX_LABEL} fit`,
  );
}
