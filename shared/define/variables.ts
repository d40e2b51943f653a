import type * as z from "zod";
import { SetupError } from "../util/setup-error.ts";
import type { App } from "./app.ts";
import type { Controller } from "./controller.ts";

/** An environment variable that an app's passes read. */
export interface Variable {
  name: string;
  required: boolean;
  secret: boolean;
  /** What `deploy.env` sets it to. */
  value?: string | undefined;
}

/** Every variable that a deployment of the app must or may set. */
export function variablesOf(app: App): Variable[] {
  const { env = {}, secrets = [] } = app.deploy ?? {};
  const declared = [app, ...app.controllers].flatMap(({ settings }) => Object.entries(settings?.shape ?? {}));
  const names = new Set([...declared.map(([name]) => name), ...Object.keys(env), ...secrets]);
  return [...names].map((name) => {
    const schemas = declared.filter(([each]) => each === name).map(([, schema]) => schema as z.ZodType);
    const required = schemas.length === 0 || schemas.some((schema) => !tryParse(schema, undefined)?.success);
    return { name, required, secret: secrets.includes(name), value: env[name] };
  });
}

/** The values that the environment gives to the app's `deploy.secrets`. */
export function secretValuesOf(app: App, env: NodeJS.ProcessEnv): string[] {
  return (app.deploy?.secrets ?? []).flatMap((name) => env[name] || []);
}

/** A controller's `ctx.settings`: the app's and its own. A value may be secret, so an error never shows one. */
export function readAppSettings(app: App, controller: Controller, env: NodeJS.ProcessEnv): Record<string, unknown> {
  const values = [app.settings, controller.settings].map((schema) => {
    if (!schema) return {};
    const given = Object.keys(schema.shape).flatMap((name) => {
      const value = env[name] || app.deploy?.env?.[name];
      return value ? [[name, value] as const] : [];
    });
    const result = tryParse(schema, Object.fromEntries(given));
    if (result?.success) return result.data;
    const thrower = given.find(([name, value]) => !tryParse(Reflect.get(schema.shape, name), value))?.[0];
    const issues = result?.error.issues ?? [{ path: [thrower], message: "its schema threw on the value" }];
    const faults = issues.map(({ path: [name], message }) => {
      if (name === undefined) return message;
      return given.some(([each]) => each === name) ? `${String(name)}: ${message}` : `${String(name)} is not set`;
    });
    throw new SetupError(
      `controller "${controller.name}" lacks a setting: ${faults.join("; ")}. Set it in the environment`,
    );
  });
  return Object.freeze(Object.assign({}, ...values));
}

/** `undefined` if the schema throws. What it throws, as `JSON.parse` does, may quote the value. */
function tryParse(schema: z.ZodType, value: unknown): z.ZodSafeParseResult<unknown> | undefined {
  try {
    return schema.safeParse(value);
  } catch {
    return undefined;
  }
}

export function isSettingsSchema(schema: unknown): boolean {
  return (schema as z.ZodType | undefined)?._zod?.def.type === "object";
}
