import { isDnsLabel } from "../kube/names.ts";
import { SetupError } from "../util/setup-error.ts";
import type { Context } from "./context.ts";
import { isResource, type ObjectOf, type Resource, type StatusOf } from "./resource.ts";
import type { Result } from "./result.ts";

export const VERBS = ["get", "list", "watch", "create", "update", "patch", "delete"] as const;
export type Verb = (typeof VERBS)[number];

/** Access to a kind that is neither the primary nor a child. */
export interface Use {
  resource: Resource;
  /** `get` and `list` unless given. */
  verbs?: readonly Verb[];
  subresource?: string;
}

// biome-ignore lint/suspicious/noConfusingVoidType: a function with no return statement returns void
type Returned<T> = T | undefined | void | Promise<T | undefined | void>;

/** Defers `T` until `R` is inferred. Otherwise a literal in a returned status, such as `phase: "Up"`, widens to string. */
type Once<R, T> = [R] extends [Resource] ? T : never;

export interface ControllerOptions<R extends Resource> {
  /** Part of the field manager and of children's labels, so keep it once the controller is deployed. */
  name: string;
  /** The primary kind: each of its objects is a key. */
  for: R;
  /** Kinds of children. A change to a child wakes its owner. */
  owns?: readonly Resource[];
  /** Anything else that it reads or writes. Touching a kind that is not declared fails. */
  uses?: readonly Use[];
  /** Whether other managers' status writes wake it. `"spec"` for our own resources, `"any"` for external ones. */
  wakeOn?: "spec" | "any";
  /**
   * The condition that reports each pass: `Ready` for our own resources, and none for external ones.
   * A second controller on a kind names its own.
   */
  condition?: string;
  /** Brings the world in line with `object`, whose spec is parsed and defaulted. */
  reconcile: Once<R, (object: ObjectOf<R>, ctx: Context<R>) => Returned<Result<StatusOf<R>>>>;
}

/** A controller with its defaults filled in. */
export interface Controller extends ControllerOptions<Resource> {
  readonly owns: readonly Resource[];
  readonly uses: readonly Use[];
  readonly wakeOn: "spec" | "any";
}

/**
 * Describes a controller. `reconcile` is told which object to look at, never what happened to it. It gets the
 * object fresh from the API server, one pass at a time, and may run again at any time and in another process.
 *
 * | `reconcile`              | The object shows        | The next pass                   |
 * | ------------------------ | ----------------------- | ------------------------------- |
 * | returns                  | `Ready`                 | on a change, or as it asked     |
 * | returns `pending`        | `Reconciling`           | on a change, or as it asked     |
 * | throws                   | `Reconciling`, an event | on a change, or after a backoff |
 * | throws a `TerminalError` | `Stalled`, an event     | on a change                     |
 *
 * A failure keeps the earlier status. There are no conflicts to handle.
 *
 * @example
 * const site = defineController({
 *   name: "site",
 *   for: Site,
 *   owns: [kinds.ConfigMap],
 *   async reconcile({ metadata, spec }, ctx) {
 *     await ctx.apply(kinds.ConfigMap, { metadata: { name: metadata.name }, data: { html: spec.html } });
 *     return { status: { url: `http://${metadata.name}` } };
 *   },
 * });
 */
export function defineController<R extends Resource>(options: ControllerOptions<R>): Controller {
  const general = options as unknown as ControllerOptions<Resource>;
  const fault = faultIn(general);
  if (fault) throw new SetupError(`defineController(${JSON.stringify(options.name)}): ${fault}`);
  return Object.freeze({
    ...general,
    owns: options.owns ?? [],
    uses: options.uses ?? [],
    wakeOn: options.wakeOn ?? (options.for.external ? "any" : "spec"),
    condition: options.condition ?? (options.for.external ? undefined : "Ready"),
  });
}

const A_RESOURCE = "from defineResource() or kinds";

function faultIn(options: ControllerOptions<Resource>): string | undefined {
  const { owns = [], uses = [], wakeOn = "spec", condition } = options;
  if (!isDnsLabel(options.name)) return 'name must be lower-case letters, digits and dashes, such as "site"';
  if (!isResource(options.for)) return `for must be a resource ${A_RESOURCE}`;
  if (typeof options.reconcile !== "function") return "reconcile must be a function";
  if (!Array.isArray(owns) || !owns.every(isResource)) return `owns must be a list of resources ${A_RESOURCE}`;
  if (!Array.isArray(uses) || !uses.every((use) => isResource(use?.resource))) {
    return `uses must be a list of { resource }, each ${A_RESOURCE}`;
  }
  const verb = uses.flatMap((use) => use.verbs ?? []).find((verb) => !VERBS.includes(verb));
  if (verb) return `uses names the verb "${verb}", which is not one of ${VERBS.join(", ")}`;
  if (wakeOn !== "spec" && wakeOn !== "any") return 'wakeOn must be "spec" or "any"';
  const outsider = options.for.scope === "Namespaced" && owns.find((kind) => kind.scope === "Cluster");
  if (outsider) {
    return `a namespaced ${options.for.kind} cannot own a cluster-scoped ${outsider.kind}, as Kubernetes would never collect it. Move it to uses, and clean it up in finalize`;
  }
  if (condition === undefined) return undefined;
  if (!/^[A-Z][A-Za-z0-9]*$/.test(condition) || ["Reconciling", "Stalled"].includes(condition)) {
    return 'condition must be a CamelCase word other than Reconciling and Stalled, such as "DnsReady"';
  }
  if (!options.for.statusSubresource) return `a ${options.for.kind} has no status to hold a condition: remove it`;
  return undefined;
}
