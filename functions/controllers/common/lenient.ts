import * as z from "zod";

// Schemas for values as people write them and as the Go originals accept them.

function withoutNulls(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutNulls);
  if (typeof value !== "object" || value === null) return value;
  const present = Object.entries(value).filter(([, item]) => item !== null);
  return Object.fromEntries(present.map(([field, item]) => [field, withoutNulls(item)]));
}

/** A spec in which a null field, at any depth, counts as one left out. */
export function lenient<T extends z.ZodType>(spec: T): z.ZodType<z.output<T>, z.input<T>> {
  return z.preprocess(withoutNulls, spec) as z.ZodType<z.output<T>, z.input<T>>;
}

/** A number that may be written in quotes. */
export function numeric<T extends z.ZodType<number, number>>(schema: T): z.ZodType<number, number | string> {
  const unquoted = (value: unknown): unknown =>
    typeof value === "string" && value.trim() !== "" && Number.isFinite(Number(value)) ? Number(value) : value;
  return z.preprocess(unquoted, schema) as z.ZodType<number, number | string>;
}

/** Text that may be written without quotes, such as `0.01` or `true`. */
export const text = z.preprocess(
  (value) => (typeof value === "number" || typeof value === "boolean" ? String(value) : value),
  z.string(),
) as z.ZodType<string, string | number | boolean>;
