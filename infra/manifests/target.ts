import type { App } from "../../shared/define/app.ts";
import { pickControllers, readSettings, type Settings } from "../../shared/hosts/settings.ts";
import { isDnsLabel } from "../../shared/kube/names.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { variablesOf } from "./variables.ts";

/** The flags of `kubelatch manifests`, as they were typed. */
export interface ManifestFlags {
  namespace?: string;
  watchNamespaces?: string;
  controllers?: string;
  lambda?: boolean;
  image?: string;
  queueUrl?: string;
  timerQueueUrl?: string;
  /** Each is `NAME=VALUE`. */
  env?: string[];
}

/** Where and how an app is installed. */
export interface Target {
  /** Holds only the controllers that were picked. */
  app: App;
  namespace: string;
  /** The variables that the flags set, and those of kubelatch's that the app sets. */
  env: Record<string, string>;
  /** `env` as a host would parse it. */
  settings: Settings;
}

const SETTING_FLAGS = [
  ["LATCH_NAMESPACES", "watchNamespaces", "--watch-namespaces"],
  ["LATCH_CONTROLLERS", "controllers", "--controllers"],
  ["LATCH_QUEUE_URL", "queueUrl", "--queue-url"],
  ["LATCH_TIMER_QUEUE_URL", "timerQueueUrl", "--timer-queue-url"],
] as const;

/** Settings that `--env` may not change, as the probes, ports and roles rely on them. */
const FIXED = ["PORT", "LATCH_HOST", "LATCH_STATE_NAMESPACE", "KUBECONFIG"];

/** Checks the flags as a host would check its settings, so that a mistake shows now and not in a crashing pod. */
export function targetOf(app: App, flags: ManifestFlags): Target {
  const { namespace = "default" } = flags;
  if (!isDnsLabel(namespace)) {
    throw new SetupError(
      `--namespace is ${JSON.stringify(namespace)}, but must be lower-case letters, digits and dashes`,
    );
  }
  const fromApp = Object.entries(app.deploy?.env ?? {}).filter(([name]) => name.startsWith("LATCH_"));
  const env = Object.fromEntries([...fromApp, ...(flags.env ?? []).map(parseVariable)]);
  const fixed = FIXED.find((name) => name in env || variablesOf(app).some((variable) => variable.name === name));
  if (fixed) throw new SetupError(`the manifests rely on their own ${fixed}: remove it from --env and from the app`);
  for (const [name, field, flag] of SETTING_FLAGS) {
    const value = flags[field]?.trim();
    // A host reads a blank as "all", which would grant far more than a script with an unset variable meant to.
    if (value === "") throw new SetupError(`${flag} (${name}) is empty: give it a value, or leave it out`);
    if (value) env[name] = value;
  }
  const settings = readSettings(env);
  return { app: { ...app, controllers: pickControllers(app, settings).controllers }, namespace, env, settings };
}

function parseVariable(text: string): [string, string] {
  const [, name, value = ""] = /^([A-Za-z_]\w*)=(.*)$/s.exec(text) ?? [];
  if (!name) throw new SetupError("--env takes NAME=VALUE, such as LATCH_TIMEOUT=5m");
  const flag = SETTING_FLAGS.find(([setting]) => setting === name)?.[2];
  if (flag) throw new SetupError(`${name} changes what is generated: set it with ${flag}, not --env`);
  return [name, value];
}

/** The labels of all that is generated for an app, or for one of its parts. */
export function labelsOf({ app }: Target, component?: string): Record<string, string> {
  return { "app.kubernetes.io/name": app.name, ...(component && { "app.kubernetes.io/component": component }) };
}

/** The metadata of `<app>-<component>`. */
export function metadataOf(target: Target, component: string): { name: string; namespace: string; labels: object } {
  return { name: `${target.app.name}-${component}`, namespace: target.namespace, labels: labelsOf(target, component) };
}
