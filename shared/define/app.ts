import { isDnsLabel } from "../kube/names.ts";
import { resourceName } from "../kube/types.ts";
import { SetupError } from "../util/setup-error.ts";
import type { Controller } from "./controller.ts";
import { isResource, type Resource } from "./resource.ts";

export interface App {
  /** Part of every field manager and of children's labels, so keep it once the app is deployed. */
  readonly name: string;
  readonly controllers: readonly Controller[];
}

/**
 * Gathers controllers into what is run and deployed. It is the default export of the app file.
 *
 * @example
 * export default defineApp({ name: "sites", controllers: [site] });
 */
export function defineApp(app: App): App {
  const fault = faultIn(app);
  if (fault) throw new SetupError(`defineApp(${JSON.stringify(app.name)}): ${fault}`);
  return Object.freeze({ ...app });
}

/** Every resource that a controller declares, in any role. */
export function resourcesOf(controller: Controller): Resource[] {
  return [controller.for, ...controller.owns, ...controller.uses.map((use) => use.resource)];
}

/** The resources that the app itself defines, which need a CRD. */
export function ownResources(app: App): Resource[] {
  return [...new Set(app.controllers.flatMap(resourcesOf))].filter((resource) => !resource.external);
}

function twins<T>(items: readonly T[], identity: (item: T) => string): [T, T] | undefined {
  const seen = new Map<string, T>();
  for (const item of items) {
    const first = seen.get(identity(item));
    if (first) return [first, item];
    seen.set(identity(item), item);
  }
  return undefined;
}

function faultIn(app: App): string | undefined {
  const { name, controllers } = app;
  if (!isDnsLabel(name)) return 'name must be lower-case letters, digits and dashes, such as "sites"';
  if (!Array.isArray(controllers) || controllers.length === 0) return "controllers must list at least one controller";
  if (!controllers.every((each) => isResource(each?.for) && each.owns && each.uses && each.wakeOn)) {
    return "each of controllers must come from defineController()";
  }
  const long = controllers.find((controller) => `${name}.${controller.name}`.length > 63);
  if (long) return `"${name}.${long.name}" is used as a label, which holds 63 characters: shorten either name`;

  const namesakes = twins(controllers, (controller) => controller.name);
  if (namesakes) return `two controllers are named "${namesakes[0].name}": rename one`;

  const reporting = controllers.filter((controller) => controller.condition);
  const rivals = twins(reporting, (controller) => `${resourceName(controller.for)} ${controller.condition}`);
  if (rivals) {
    const [first, second] = rivals;
    return `"${first.name}" and "${second.name}" both report ${first.condition} on ${first.for.kind}. Give one a condition of its own, such as condition: "DnsReady"`;
  }

  const doubled = twins(ownResources(app), resourceName);
  return doubled && `${resourceName(doubled[0])} is defined twice: define it once and import it where it is used`;
}
