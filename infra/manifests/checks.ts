import * as z from "zod";
import { toRe2 } from "./pattern.ts";
import type { Structural } from "./structural.ts";

interface Check {
  check?: string;
  format?: string;
  pattern?: RegExp;
  value?: number;
  inclusive?: boolean;
  minimum?: number;
  maximum?: number;
  length?: number;
}

/**
 * The formats whose pattern is what zod tests. None becomes a CRD `format`, since the API server's idea of a
 * date-time, an email or a URI is not zod's.
 */
const BY_PATTERN = new Set(
  "regex email guid uuid ulid nanoid cuid2 e164 ipv4 cidrv4 date time datetime lowercase uppercase starts_with ends_with".split(
    " ",
  ),
);
const INTEGER_FORMATS: Record<string, Check[]> = {
  safeint: [],
  int32: between(-(2 ** 31), 2 ** 31 - 1),
  uint32: between(0, 2 ** 32 - 1),
};
/** The API server counts characters. Some versions of zod count UTF-16 units, of which a character may have two. */
const UNITS_PER_CHARACTER = z.string().min(2).safeParse("\u{10000}").success ? 2 : 1;

function between(low: number, high: number): Check[] {
  return [
    { check: "greater_than", value: low, inclusive: true },
    { check: "less_than", value: high, inclusive: true },
  ];
}

/** The checks that see the value as it was written. Those after a `trim()` or the like see another value. */
function checksOf(schema: z.core.$ZodType): Check[] {
  const checks = [schema, ...(schema._zod.def.checks ?? [])].map((each) => each._zod.def as Check);
  const rewrite = checks.findIndex(({ check, format }) => check === "overwrite" || format === "url");
  return rewrite < 0 ? checks : checks.slice(0, rewrite);
}

function lengths(checks: readonly Check[]): { least?: number; most?: number } {
  const limits = (name: string, side: "minimum" | "maximum"): number[] =>
    checks
      .filter(({ check }) => check === name || check === "length_equals")
      .map((check) => check[side] ?? check.length ?? Number.NaN)
      .filter((limit) => Number.isSafeInteger(limit) && limit >= 0);
  const lows = limits("min_length", "minimum");
  const highs = limits("max_length", "maximum");
  return {
    least: lows.length > 0 ? Math.max(...lows) : undefined,
    most: highs.length > 0 ? Math.min(...highs) : undefined,
  };
}

export function stringOf(schema: z.core.$ZodType): Structural {
  const checks = checksOf(schema);
  const { least, most } = lengths(checks);
  const patterns = checks.map(({ format = "", pattern }) => BY_PATTERN.has(format) && pattern && toRe2(pattern));
  return {
    type: "string",
    minLength: least && Math.ceil(least / UNITS_PER_CHARACTER),
    maxLength: most,
    pattern: patterns.find((pattern) => pattern) || undefined,
  };
}

export function arrayOf(schema: z.core.$ZodType, items: Structural): Structural {
  const { least, most } = lengths(checksOf(schema));
  return { type: "array", items, minItems: least, maxItems: most };
}

export function numberOf(schema: z.core.$ZodType): Structural {
  const own = checksOf(schema);
  const ranges = own.map(({ format = "" }) => INTEGER_FORMATS[format]).filter((range) => range !== undefined);
  const integer = ranges.length > 0;
  // The API server turns a limit into an int64 to compare it with a whole number, so a huge one would overflow.
  const checks = [...own, ...ranges.flat()].filter(({ value }) => Math.abs(Number(value)) <= Number.MAX_SAFE_INTEGER);
  const tightest = (name: string, sign: 1 | -1): { limit?: number; exclusive?: true } => {
    const [check] = checks
      .filter(({ check }) => check === name)
      .sort((a, b) => sign * (Number(b.value) - Number(a.value)));
    if (check?.value === undefined) return {};
    if (Number.isInteger(check.value)) return { limit: check.value, exclusive: check.inclusive ? undefined : true };
    // The same conversion cuts off a fraction, which would make an exclusive limit too tight.
    return { limit: integer ? sign * Math.ceil(sign * check.value) : check.value };
  };
  const low = tightest("greater_than", 1);
  const high = tightest("less_than", -1);
  const step = checks.find(({ check, value = 0 }) => check === "multiple_of" && Number.isInteger(value) && value > 0);
  return {
    type: integer ? "integer" : "number",
    minimum: low.limit,
    exclusiveMinimum: low.exclusive,
    maximum: high.limit,
    exclusiveMaximum: high.exclusive,
    multipleOf: integer ? step?.value : undefined,
  };
}
