import { expect, test } from "vitest";
import { checkBuiltIn, suggest } from "../../../functions/controllers/katib/algorithms.ts";
import { boundedNormal, seeded } from "../../../functions/controllers/katib/random.ts";
import { axisOf } from "../../../functions/controllers/katib/space.ts";
import { experimentSpec } from "../../../functions/controllers/katib/spec.ts";
import { specWith } from "./fixtures.ts";

function searchOf(algorithmName, spaces, settings = {}) {
  const parameters = Object.entries(spaces).map(([name, [parameterType, feasibleSpace]]) => ({
    name,
    parameterType,
    feasibleSpace,
  }));
  const algorithmSettings = Object.entries(settings).map(([name, value]) => ({ name, value }));
  return experimentSpec.parse(specWith({ algorithm: { algorithmName, algorithmSettings }, parameters }));
}

const valuesOf = ({ assignments }) => assignments.map((each) => each.map(({ value }) => value).join());

async function run(search, loss, seed, trials) {
  const history = [];
  while (history.length < trials) {
    for (const assignment of (await suggest(search, history, 3, String(seed))).assignments) {
      history.push({ assignment, loss: loss(assignment.map(({ value }) => value)) });
    }
  }
  return history;
}

test("TPE beats random search on a bowl with a categorical offset", async () => {
  const range = ["double", { min: -5, max: 5 }];
  const spaces = { x: range, y: range, kind: ["categorical", { list: ["a", "b", "c"] }] };
  const bowl = ([x, y, kind]) => (x - 1) ** 2 + (y - -2) ** 2 + (kind === "b" ? 0 : 3);
  const best = async (name, seed) =>
    Math.min(...(await run(searchOf(name, spaces), bowl, seed, 60)).map(({ loss }) => loss));
  const bestBySeed = (name) => Promise.all(Array.from({ length: 40 }, (_, seed) => best(name, seed)));
  const [tpe, random] = [await bestBySeed("tpe"), await bestBySeed("random")];
  const median = (losses) => losses.toSorted((a, b) => a - b)[20];
  expect(median(tpe)).toBeLessThan(median(random) / 3);
  expect(tpe.filter((loss, seed) => loss < random[seed]).length).toBeGreaterThanOrEqual(30);
});

test.each(["random", "tpe"])("%s stays within every kind of space, and repeats for one seed", async (name) => {
  const search = searchOf(name, {
    stepped: ["double", { min: "-0.3", max: "0.35", step: "0.1" }],
    log: ["double", { min: "1e-6", max: "1", distribution: "logUniform" }],
    bell: ["int", { min: "1", max: "64", distribution: "logNormal" }],
    point: ["double", { min: "2", max: "2" }],
    discrete: ["discrete", { list: [1, 2, 4] }],
  });
  const loss = (values) => Number(values[1]);
  const history = await run(search, loss, 1, 150);
  for (const [index, parameter] of search.parameters.entries()) {
    for (const { assignment } of history) expect(axisOf(parameter).positionOf(assignment[index].value)).toBeDefined();
  }
  const steps = new Set(history.map(({ assignment }) => assignment[0].value));
  const lattice = ["-0.3", "-0.2", "-0.1", "0", "0.1", "0.2", "0.3"];
  expect(lattice).toEqual(expect.arrayContaining([...steps]));
  if (name === "random") expect(steps.size).toBe(lattice.length);
  expect(history.filter((sample) => sample.loss < 1e-3).length).toBeGreaterThan(50);
  expect(await run(search, loss, 1, 12)).toEqual(history.slice(0, 12));
  expect(await run(search, loss, 2, 12)).not.toEqual(history.slice(0, 12));
});

test("a grid gives each point once, and says so with its last", async () => {
  const search = searchOf("grid", {
    x: ["double", { min: "0.1", max: "0.3", step: "0.1" }],
    y: ["categorical", { list: ["a", "b", "a"] }],
  });
  const first = await suggest(search, [], 4, "");
  const history = first.assignments.map((assignment) => ({ assignment }));
  const rest = await suggest(search, history, 2, "");
  expect([...valuesOf(first), ...valuesOf(rest)]).toEqual(["0.1,a", "0.1,b", "0.2,a", "0.2,b", "0.3,a", "0.3,b"]);
  expect([first.exhausted, rest.exhausted]).toEqual([false, true]);
});

test("a huge grid is not laid out", async () => {
  const huge = ["int", { min: 0, max: 1e15 }];
  expect(valuesOf(await suggest(searchOf("grid", { x: huge, y: huge }), [], 2, ""))).toEqual(["0,0", "0,1"]);
});

test("what an algorithm cannot do is named", () => {
  const spaces = { x: ["double", { min: 0, max: 1 }] };
  expect(() => checkBuiltIn(searchOf("grid", spaces))).toThrow("spec.parameters[0].feasibleSpace.step");
  expect(() => checkBuiltIn(searchOf("cmaes", spaces))).toThrow("algorithmName cmaes is not implemented");
  expect(() => checkBuiltIn(searchOf("tpe", spaces, { gamma: "2" }))).toThrow("algorithmSettings: gamma");
  expect(checkBuiltIn(searchOf("random", spaces, { gamma: "0.5", random_state: 1 }))).toEqual([
    "spec.algorithm.algorithmSettings[gamma]",
  ]);
});

test.each([Number.NaN, 1e9])("a draw around %d ends within its bounds", (mean) => {
  const draw = boundedNormal(seeded("a"), mean, 0.1);
  expect(draw).toBeGreaterThanOrEqual(0);
  expect(draw).toBeLessThan(1);
});

test("TPE lets other work run between assignments, and stops when its pass does", async () => {
  const pass = new AbortController();
  const batch = suggest(searchOf("tpe", { x: ["double", { min: 0, max: 1 }] }), [], 100, "", pass.signal);
  setImmediate(() => pass.abort(new Error("timed out")));
  await expect(batch).rejects.toThrow("timed out");
});
