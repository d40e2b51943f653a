import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import * as z from "zod";
import { install } from "./install.ts";

const json = fc.jsonValue({ maxDepth: 1 }).map((value) => JSON.parse(JSON.stringify(value)));
const one = (arbitrary) => fc.sample(arbitrary, { seed: 1, numRuns: 1 })[0];

/** Each sample is a schema with a generator of values that it accepts. */
const { sample } = fc.letrec((tie) => {
  const inner = tie("sample");
  const fields = fc.dictionary(fc.constantFrom("a", "b", "c"), inner, { maxKeys: 3 });
  const pick = (shape, index) => Object.fromEntries(Object.entries(shape).map(([name, each]) => [name, each[index]]));
  return {
    sample: fc.oneof(
      { maxDepth: 3, depthSize: "xlarge" },
      fc.constantFrom(
        [z.string().max(12), fc.string({ unit: "binary", maxLength: 5 })],
        [z.string().regex(/^[a-c]+\S$/), fc.stringMatching(/^[a-c]+\S$/)],
        [z.int().min(-3).lt(9), fc.integer({ min: -3, max: 8 })],
        [z.number().gt(-1.5), fc.constantFrom(-1, 0.25, 1e21)],
        [z.boolean(), fc.boolean()],
        [z.enum(["on", "1:30"]), fc.constantFrom("on", "1:30")],
        [z.literal([2, 2.5]), fc.constantFrom(2, 2.5)],
        [z.null(), fc.constant(null)],
        [z.unknown(), json],
      ),
      inner.map(([schema, values]) => [schema.nullable(), fc.option(values)]),
      inner.map(([schema, values]) => [schema.prefault(one(values)), values]),
      inner.map(([schema, values]) => [z.array(schema).max(2), fc.array(values, { maxLength: 2 })]),
      inner.map(([schema, values]) => [z.record(z.string(), schema), fc.dictionary(fc.constantFrom("a", "z"), values)]),
      fc.tuple(inner, inner).map(([a, b]) => [z.union([a[0], b[0]]), fc.oneof(a[1], b[1])]),
      fc.tuple(inner, inner).map(([a, b]) => [z.tuple([a[0], b[0]]), fc.tuple(a[1], b[1])]),
      fields.map((shape) => [z.object(pick(shape, 0)), fc.record(pick(shape, 1))]),
      fields.map((shape) => [
        z.strictObject(pick(shape, 0)).partial(),
        fc.record(pick(shape, 1), { requiredKeys: [] }),
      ]),
      fields.map((shape) => [z.looseObject(pick(shape, 0)), fc.record({ ...pick(shape, 1), z: json })]),
    ),
  };
});

test("a value that a random schema accepts means the same once it is stored", async () => {
  const samples = fc.sample(sample, { seed: 7, numRuns: 200 });
  const spec = z.object(Object.fromEntries(samples.map(([schema], index) => [`f${index}`, schema])));
  const values = fc.record(Object.fromEntries(samples.map(([, each], index) => [`f${index}`, each])));
  const kind = await install({ spec });
  onTestFinished(kind.remove);
  const property = fc.asyncProperty(values, async (value) => {
    expect(spec.parse((await kind.admit({ spec: value })).spec)).toEqual(spec.parse(value));
  });
  await fc.assert(property, { seed: 7, numRuns: 25, endOnFailure: true });
});
