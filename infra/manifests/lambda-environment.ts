import { SetupError } from "../../shared/util/setup-error.ts";
import { CLUSTER } from "./lambda-roles.ts";
import { literal, ref, variable } from "./lambda-text.ts";
import type { Target } from "./target.ts";
import { variablesOf } from "./variables.ts";

/** Lambda sets these, and refuses a function that does. */
const RESERVED =
  /^(_HANDLER|_X_AMZN_TRACE_ID|LAMBDA_(TASK_ROOT|RUNTIME_DIR)|AWS_((DEFAULT_)?REGION|EXECUTION_ENV|ACCESS_KEY(_ID)?|SECRET_ACCESS_KEY|SESSION_TOKEN|LAMBDA_(FUNCTION_(NAME|MEMORY_SIZE|VERSION)|INITIALIZATION_TYPE|LOG_(GROUP|STREAM)_NAME|RUNTIME_API)))$/;

/** The functions' variables. All three load the app, whose top level may read any of them. */
export function environmentOf({ app, env }: Target, timeout: string): Record<string, unknown> {
  const stack = {
    LATCH_EKS_CLUSTER: CLUSTER,
    LATCH_QUEUE_URL: ref("WakeupQueue"),
    LATCH_TIMER_QUEUE_URL: ref("TimerQueue"),
  };
  const environment: Record<string, unknown> = { ...stack, NODE_OPTIONS: "--enable-source-maps" };
  const declared = new Map(variablesOf(app).map((each) => [each.name, each]));
  const given: Record<string, string> = { ...env, LATCH_TIMEOUT: timeout };
  for (const name of new Set([...declared.keys(), ...Object.keys(given)])) {
    const { required, secret, value: own } = declared.get(name) ?? {};
    const value = given[name] ?? own;
    if (RESERVED.test(name) || Object.hasOwn(stack, name)) {
      if (!secret && value === undefined) continue;
      throw new SetupError(`on Lambda ${name} is set for you. Take it out of the flags and of the app's deploy`);
    }
    if (name === "LATCH_TOKEN" && value !== undefined) {
      throw new SetupError("the file cannot hold LATCH_TOKEN, and the function URL uses IAM instead. Leave it out");
    }
    if (secret && value !== undefined) {
      throw new SetupError(`${name} is one of deploy.secrets, so the file cannot hold it. Put it in Secrets Manager`);
    }
    // CloudFormation looks a secret up as it deploys, so the value is in neither this file nor the package.
    if (secret) environment[name] = `{{resolve:secretsmanager:${app.name}/${variable("sls:stage")}/${name}}}`;
    else if (value !== undefined) environment[name] = literal(value, name);
    else if (required) environment[name] = variable(`env:${name}`);
  }
  return environment;
}
