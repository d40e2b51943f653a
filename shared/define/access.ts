import { kinds } from "../kube/kinds.ts";
import { resourceName } from "../kube/types.ts";
import type { Controller, Use, Verb } from "./controller.ts";
import { TerminalError } from "./errors.ts";
import type { Resource } from "./resource.ts";

/** All that a controller's code may do. Passes enforce it, so that missing RBAC shows on a laptop first. */
export function grantsOf(controller: Controller): (Use & { verbs: readonly Verb[] })[] {
  return [
    { resource: controller.for, verbs: ["get", "list"] },
    ...controller.owns.map((resource) => ({ resource, verbs: ["get", "list", "create", "patch", "delete"] as const })),
    ...controller.uses.map((use) => ({ ...use, verbs: use.verbs ?? (["get", "list"] as const) })),
  ];
}

export function includesKind(resources: readonly Resource[], resource: Resource): boolean {
  return resources.some((each) => each.group === resource.group && each.plural === resource.plural);
}

/** Throws, with the line to add, unless the controller has declared this access. */
export function requireAccess(controller: Controller, resource: Resource, verb: Verb, subresource?: string): void {
  const granted = grantsOf(controller).some(
    (grant) =>
      includesKind([grant.resource], resource) && grant.subresource === subresource && grant.verbs.includes(verb),
  );
  if (granted) return;
  const part = subresource ? `, subresource: "${subresource}"` : "";
  throw undeclared(
    controller,
    `${verb} ${resourceName(resource)}${subresource ? `/${subresource}` : ""}`,
    `uses: [{ resource: ${inCode(resource)}${part}, verbs: ["${verb}"] }]`,
  );
}

/** Throws, with the line to add, unless the controller has declared children of this kind. */
export function requireOwns(controller: Controller, resource: Resource): void {
  if (includesKind(controller.owns, resource)) return;
  throw undeclared(controller, `own ${resourceName(resource)}`, `owns: [${inCode(resource)}]`);
}

function undeclared(controller: Controller, action: string, line: string): Error {
  return new TerminalError("UndeclaredAccess", `controller "${controller.name}" may not ${action}. Add to it: ${line}`);
}

function inCode(resource: Resource): string {
  return includesKind(Object.values(kinds), resource) ? `kinds.${resource.kind}` : resource.kind;
}
