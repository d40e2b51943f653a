import type { Logger } from "../../define/context.ts";
import { mapFields } from "../../util/json.ts";
import { MASK } from "../../util/mask.ts";
import type { Secrets } from "./secrets.ts";

/** A logger that masks `secrets` in messages and fields. Those of pino's methods that `Logger` omits still work. */
export function maskedLogger(log: Logger, secrets: Secrets): Logger {
  return new Proxy(log, {
    get(target, name) {
      const member: unknown = Reflect.get(target, name);
      if (typeof member !== "function") return member;
      return (...args: unknown[]) => {
        const masked = secrets.isEmpty ? args : args.map((argument) => maskValue(argument, secrets, []));
        const result = Reflect.apply(member, target, masked);
        return name === "child" ? maskedLogger(result, secrets) : result;
      };
    },
  });
}

/** A masked copy of anything that may be logged. It never throws. */
function maskValue(value: unknown, secrets: Secrets, ancestors: readonly object[]): unknown {
  if (typeof value === "string") return secrets.mask(value);
  const holdsSecret = (text: string): boolean => secrets.mask(text) !== text;
  if (typeof value === "number" || typeof value === "bigint") return holdsSecret(String(value)) ? MASK : value;
  if (typeof value !== "object" || value === null) return value;
  if (ancestors.includes(value)) return "[Circular]";

  const maskInner = (inner: unknown): unknown => maskValue(inner, secrets, [...ancestors, value]);
  try {
    if (value instanceof Uint8Array) return holdsSecret(Buffer.from(value).toString()) ? MASK : value;
    if (Array.isArray(value)) return value.map(maskInner);
    const isError = value instanceof Error;
    if (!isError && "toJSON" in value && typeof value.toJSON === "function") return maskInner(value.toJSON());
    const fields = mapFields(value, maskInner);
    if (!isError) return fields;
    const error = new Error(secrets.mask(value.message), { cause: maskInner(value.cause) });
    return Object.assign(error, { name: value.name, stack: maskInner(value.stack) }, fields);
  } catch {
    return "[cannot be shown]";
  }
}
