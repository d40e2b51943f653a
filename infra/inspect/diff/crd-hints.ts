import { isDeepStrictEqual } from "node:util";
import type { Controller } from "../../../shared/define/controller.ts";
import type { Resource } from "../../../shared/define/resource.ts";
import { isApiError } from "../../../shared/kube/errors.ts";
import type { Transport } from "../../../shared/kube/transport.ts";
import { resourceName } from "../../../shared/kube/types.ts";
import { crdOf } from "../../manifests/crd.ts";
import { KEEP } from "../../manifests/structural.ts";
import type { PassSummary } from "./preview.ts";

interface Schema {
  properties?: Record<string, Schema>;
  items?: Schema;
  additionalProperties?: Schema | boolean;
  default?: unknown;
  [KEEP]?: boolean;
}

interface Crd {
  spec: { versions: { name: string; schema?: { openAPIV3Schema?: Schema } }[] };
}

const MAX_FIELDS_SHOWN = 5;

/** Says where the installed CRDs are behind the local code, since the server judges a dry run by them. */
export async function crdHints(
  transport: Transport,
  controllers: Controller[],
  passes: PassSummary[],
  appFile: string,
): Promise<string[]> {
  const own = new Set(controllers.flatMap((each) => [each.for, ...each.owns]).filter(({ external }) => !external));
  const faults = (await Promise.all([...own].map((resource) => faultOf(transport, resource)))).flat();
  const fix = `Install the new CRD: kubelatch manifests crds --app ${appFile} | kubectl apply --server-side -f -`;
  if (faults.length > 0) return faults.map((fault) => `${fault}. ${fix}`);
  // The CRD may be someone else's, or one that this user may not read.
  const field = passes
    .map(({ message = "" }) => /\.(\S+): field not declared in schema/.exec(message)?.[1])
    .find(Boolean);
  return field ? [`The cluster's schema lacks ${field}. Unless that is a typo, install the new CRD.`] : [];
}

async function faultOf(transport: Transport, resource: Resource): Promise<string[]> {
  const name = resourceName(resource);
  const schemaIn = ({ spec }: Crd): Schema | undefined =>
    spec.versions.find((version) => version.name === resource.version)?.schema?.openAPIV3Schema;
  try {
    const path = `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${name}`;
    const installed = schemaIn(await transport.request<Crd>({ method: "GET", path }));
    if (!installed) return [`The installed CRD ${name} lacks version ${resource.version}`];
    const lacks = missing(schemaIn(crdOf(resource) as Crd) ?? {}, installed, "");
    const more = lacks.length > MAX_FIELDS_SHOWN ? ` and ${lacks.length - MAX_FIELDS_SHOWN} more` : "";
    return lacks.length > 0
      ? [`The installed CRD ${name} lacks ${lacks.slice(0, MAX_FIELDS_SHOWN).join(", ")}${more}`]
      : [];
  } catch (error) {
    if (isApiError(error, 404)) return [`The CRD ${name} is not installed`];
    if (isApiError(error)) return [];
    throw error;
  }
}

/** The fields and defaults that `local` has and `installed` does not. */
function missing(local: Schema, installed: Schema, path: string): string[] {
  const defaultDiffers = local.default !== undefined && !isDeepStrictEqual(local.default, installed.default);
  const fields = Object.entries(local.properties ?? {}).flatMap(([field, schema]) => {
    const installedField = installed.properties?.[field];
    const fieldPath = path ? `${path}.${field}` : field;
    if (installedField) return missing(schema, installedField, fieldPath);
    return installed[KEEP] || installed.additionalProperties ? [] : [fieldPath];
  });
  const members = (["items", "additionalProperties"] as const).flatMap((part) => {
    const ours = local[part];
    const theirs = installed[part];
    return typeof ours === "object" && typeof theirs === "object" ? missing(ours, theirs, `${path}[*]`) : [];
  });
  // A parent's default repeats its fields' defaults.
  const within = [...fields, ...members];
  return defaultDiffers && within.length === 0 ? [`the default ${JSON.stringify(local.default)} of ${path}`] : within;
}
