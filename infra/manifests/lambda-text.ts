import { isObject } from "../../shared/util/json.ts";
import { SetupError } from "../../shared/util/setup-error.ts";

export const ref = (name: string): object => ({ Ref: name });
export const arnOf = (name: string): object => ({ "Fn::GetAtt": [name, "Arn"] });

/** A value that osls works out when it packages, such as `variable("sls:stage")`. */
export const variable = (source: string): string => `\${${source}}`;

/**
 * The app's own data, kept from being read as osls variables. Text is cut inside each `${` for CloudFormation to
 * join again, since osls's backslash escape does not survive every run of backslashes.
 */
export function literal(value: unknown, where: string): unknown {
  if (Array.isArray(value)) return value.map((item) => literal(item, where));
  if (isObject(value)) {
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, literal(item, where)]));
  }
  if (typeof value !== "string") return value;
  if (value.includes("{{resolve:")) {
    throw new SetupError(`${where} holds "{{resolve:", which CloudFormation would replace. Use deploy.secrets instead`);
  }
  const pieces = value.split(/(?<=\$)(?=\{)/);
  return pieces.length > 1 ? { "Fn::Join": ["", pieces] } : value;
}
