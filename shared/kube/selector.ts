export interface Requirement {
  key: string;
  operator: "In" | "NotIn" | "Exists" | "DoesNotExist";
  values?: readonly string[];
}

interface LabelSelector {
  matchLabels?: Readonly<Record<string, string>>;
  matchExpressions?: readonly Requirement[];
}

/** Labels that must all match, or a Kubernetes LabelSelector. */
export type Selector = Readonly<Record<string, string>> | LabelSelector;

const NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
const KEY = new RegExp(`^([a-z0-9][-a-z0-9.]{0,252}/)?${NAME}$`);
const VALUE = new RegExp(`^(${NAME})?$`);
const TAKES_VALUES = { In: true, NotIn: true, Exists: false, DoesNotExist: false };

/** The selector's requirements. Throws on an illegal one, so a value from a spec cannot widen a selection. */
export function requirementsOf(selector: Selector): Requirement[] {
  if (typeof selector !== "object") throw new Error('a selector is an object, such as { app: "web" }');
  const { matchLabels, matchExpressions = [], ...labels } = selector as LabelSelector;
  const equalities = Object.entries<string>({ ...labels, ...matchLabels });
  const requirements: Requirement[] = [
    ...equalities.map(([key, value]) => ({ key, operator: "In" as const, values: [value] })),
    ...matchExpressions,
  ];
  for (const { key, operator, values = [] } of requirements) {
    if (!KEY.test(key)) throw new Error(`${JSON.stringify(key)} is not a legal label`);
    const illegal = values.findIndex((value) => typeof value !== "string" || !VALUE.test(value));
    if (illegal >= 0) throw new Error(`${JSON.stringify(values[illegal])} is not a legal value for the label ${key}`);
    const hasValues = values.length > 0;
    if (TAKES_VALUES[operator] !== hasValues) {
      throw new Error(`the selector on ${key} needs In or NotIn with values, or Exists or DoesNotExist with none`);
    }
  }
  return requirements;
}

export function satisfies(labels: Record<string, string> | undefined, requirements: readonly Requirement[]): boolean {
  return requirements.every(({ key, operator, values }) => {
    const value = labels && Object.hasOwn(labels, key) ? labels[key] : undefined;
    const found = value !== undefined && (!TAKES_VALUES[operator] || values?.includes(value) === true);
    const mustBeFound = operator === "In" || operator === "Exists";
    return found === mustBeFound;
  });
}

/** The selector as the API takes it in a query. */
export function formatSelector(selector: Selector): string {
  const parts = requirementsOf(selector).map(({ key, operator, values = [] }) => {
    if (TAKES_VALUES[operator]) return `${key} ${operator.toLowerCase()} (${values.join(",")})`;
    return operator === "Exists" ? key : `!${key}`;
  });
  return parts.join(",");
}
