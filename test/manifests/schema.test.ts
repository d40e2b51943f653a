import { afterAll, beforeAll, expect, test } from "vitest";
import * as z from "zod";
import { install } from "./install.ts";

const port = z.object({ port: z.int() }).meta({ id: "Port", examples: [{ port: 1 }], deprecated: true });

/** A schema, values that must be stored as they are, and values that the API server must refuse. */
const CASES = {
  strict: [z.strictObject({ a: z.string() }), [{ a: "" }], [{}, { a: "", b: 1 }]],
  loose: [z.looseObject({ a: z.string() }), [{ a: "", b: { c: [null] } }], [{ a: 1 }]],
  catchall: [z.object({ a: z.string() }).catchall(z.int()), [{ a: "", b: 1 }], [{ b: 1 }]],
  record: [z.record(z.string().min(1), z.int()), [{ "a.b/c": 1 }], [{ a: "1" }]],
  recordOfUnknown: [z.record(z.string(), z.unknown()), [{ a: null, b: [{ c: 1 }] }], [[]]],
  unknown: [z.unknown(), [null, 1, [{ a: { b: null } }]], []],
  nullableEnum: [z.enum(["a"]).nullable(), [null, "a"], [1]],
  literals: [z.union([z.literal("on"), z.literal("0755")]), ["on", "0755"], ["off", true]],
  mixedLiterals: [z.literal([1, true, null]), [1, true, null], []],
  intOrString: [z.union([z.int().min(1), z.string()]).nullable(), [1, "10%", null], [1.5, true]],
  tagged: [
    z.discriminatedUnion("type", [
      z.strictObject({ type: z.literal("a"), size: z.int().default(1) }),
      z.strictObject({ type: z.literal("b"), url: z.string() }),
    ]),
    [{ type: "a" }, { type: "b", url: "u" }],
    [{ type: "c" }, { url: "u" }],
  ],
  objectOrRecord: [z.union([port, z.record(z.string(), z.string())]), [{ port: 1 }, { port: "p", b: "" }], [1]],
  intersection: [z.intersection(port, z.object({ b: z.string() })), [{ port: 1, b: "" }], [{ port: 1 }]],
  tuple: [z.tuple([z.string(), port.optional()]), [["a"], ["a", { port: 1 }]], [[], ["a", { port: 1 }, 1]]],
  reused: [z.object({ a: port, b: port }), [{ a: { port: 1 }, b: { port: 2 } }], [{ a: {}, b: {} }]],
  pattern: [z.string().regex(/^[a-z]{2,3}$/i), ["aB"], ["a1"]],
  lookahead: [z.string().regex(/^(?!x)(.)\1$/), ["aa"], [1]],
  manyRepeats: [z.string().regex(/^(a{1,50}b){1,50}$/), ["ab"], [1]],
  wideSpace: [z.string().regex(/^\s..$/), ["\u00a0ab", " \u{1F600}"], ["abc"]],
  hostname: [z.hostname(), ["a.example"], [1]],
  duration: [z.iso.duration(), ["P1W"], [1]],
  localTime: [z.iso.datetime({ local: true }), ["2026-01-01T10:00:00"], ["today"]],
  email: [z.email(), ["a@example.com"], ["a"]],
  url: [z.url(), ["mailto:a@example.com"], [1]],
  ipv6: [z.ipv6(), ["::ffff:1.2.3.4"], [1]],
  trimmed: [z.string().trim().max(1), [" a "], [1]],
  length: [z.string().min(1).max(2), ["\u{1F600}"], ["", "abc"]],
  fractionalLimits: [z.number().gt(-1.5).lt(1.5), [-1, 1, 1.4], [2, -2]],
  wholeLimits: [z.int().gt(0).lt(4.5).multipleOf(2), [2, 4], [0, 3, 6]],
  hugeLimit: [z.number().max(1e30), [1], ["1"]],
  tenths: [z.number().multipleOf(0.1), [0.3, 1], ["1"]],
  preprocess: [z.preprocess(String, z.string()), [1, "a"], []],
  transform: [z.string().transform((text) => new Date(text)), ["2026"], [1]],
  coerce: [z.coerce.number(), ["1", 1], []],
  caught: [z.int().catch(0), ["x"], []],
  invalidDefault: [z.object({ a: z.string().min(1).default("") }), [{}], [{ a: "" }]],
  outputDefault: [
    z.object({
      a: z
        .string()
        .transform((text) => `${text}!`)
        .default("a"),
    }),
    [{}],
    [],
  ],
  prunedDefault: [z.object({ a: port.prefault({ port: 1, extra: 1 }) }), [{}], []],
  asynchronous: [z.object({ a: z.string().refine(async () => true) }), [{ a: "" }], [{}]],
};

let kind: Awaited<ReturnType<typeof install>>;
beforeAll(async () => {
  const shape = Object.fromEntries(Object.entries(CASES).map(([name, [schema]]) => [name, schema.optional()]));
  kind = await install({ spec: z.object(shape) });
});
afterAll(() => kind?.remove());

test.each(Object.entries(CASES))(
  "%s keeps what zod accepts and refuses what it can",
  async (name, [schema, good, bad]) => {
    for (const value of good) {
      await schema.parseAsync(value);
      expect((await kind.admit({ spec: { [name]: value } })).spec).toEqual({ [name]: value });
    }
    for (const value of bad) {
      expect((await schema.safeParseAsync(value)).success).toBe(false);
      await expect(kind.admit({ spec: { [name]: value } })).rejects.toThrow(`spec.${name}`);
    }
  },
);
