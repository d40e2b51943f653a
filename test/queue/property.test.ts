import fc from "fast-check";
import { afterEach, describe, expect, test, vi } from "vitest";
import { roundDelay } from "../../shared/queue/sqs/grid.ts";
import { MemoryWorld, SqsWorld } from "./world.ts";

const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000];
const LONGEST_BACKOFF = 512 * SECOND;
/** The second that timers allow for clocks, a pass's length and the calls around it. */
const SLACK = 2 * SECOND;

const gap = fc.oneof(fc.nat(600), fc.nat(5 * SECOND), fc.nat(MINUTE));
const step = fc.oneof(
  {
    weight: 4,
    arbitrary: fc.record({ gap, edit: fc.constantFrom("plain", "timed"), stream: fc.constantFrom("own", "child") }),
  },
  { weight: 1, arbitrary: fc.record({ gap, kill: fc.nat(3) }) },
);
const history = fc.record({
  steps: fc.array(step, { minLength: 2, maxLength: 25, size: "max" }),
  // Sometimes longer than SQS remembers an id.
  lags: fc.array(fc.oneof(fc.nat(100), fc.nat(10 * SECOND), fc.constant(6 * MINUTE)), { minLength: 4, maxLength: 4 }),
  faults: fc.constantFrom(0, 0.1, 0.3),
  seed: fc.integer({ min: 1, max: 2 ** 31 - 2 }),
});
const delay = fc.oneof(
  fc.integer({ min: SECOND, max: MINUTE }),
  fc.integer({ min: MINUTE, max: HOUR }),
  fc.integer({ min: HOUR, max: 30 * HOUR }),
);

afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

/** Plays a history, lets its faults drain, and checks what holds for every key. "plain" never sets a timer. */
async function play(World, { steps, lags, faults, seed }, timed) {
  let state = seed;
  const random = () => {
    state = (state * 48_271) % (2 ** 31 - 1);
    return state / 2 ** 31;
  };
  vi.useRealTimers();
  vi.useFakeTimers({ now: 1_800_000_000_000 + seed });
  vi.spyOn(Math, "random").mockImplementation(random);
  const world = new World({ lags, random, decide: (name) => (name === "timed" ? timed(random) : { type: "done" }) });
  world.setFaults(faults);
  world.edit("timed", "own");
  for (const { gap, edit, stream, kill } of steps) {
    await vi.advanceTimersByTimeAsync(gap);
    if (edit) world.edit(edit, stream);
    else world.restart(kill);
  }
  await vi.advanceTimersByTimeAsync(10 * SECOND);
  world.setFaults(0);
  await vi.advanceTimersByTimeAsync(Math.max(...lags) + 3 * MINUTE);

  for (const name of new Set(world.changes.map((change) => change.name))) {
    const last = world.changes.findLastIndex((change) => change.name === name);
    expect(world.passes.findLast((pass) => pass.name === name)?.saw ?? 0, `the last pass of ${name}`).toBeGreaterThan(
      last,
    );
  }
  return world;
}

/** Watches the timed key for five of its longest waits. */
async function observe(world, shortest, longest) {
  const from = Date.now();
  await vi.advanceTimersByTimeAsync(5 * longest);
  const times = world.passes.filter(({ at }) => at >= from).map(({ at }) => at);
  const waits = [...times, Date.now()].map((at, index) => at - (times[index - 1] ?? from));
  expect(Math.max(...waits), "the longest wait").toBeLessThanOrEqual(longest + SLACK);
  expect(times.length, "passes").toBeLessThanOrEqual(Math.ceil((5 * longest) / shortest) + 1);
  expect(world.overlaps).toEqual([]);
  expect(world.models.flatMap(({ violations }) => violations)).toEqual([]);
}

const held = (world) => world.models.flatMap(({ messages }) => messages).length;
const check = (numRuns, ...property) => fc.assert(fc.asyncProperty(...property), { seed: 3, numRuns });

describe.each([
  ["in memory", MemoryWorld],
  ["on SQS", SqsWorld],
])("%s, for any edits, lags, repeats and crashes", (_name, World) => {
  test("the last pass starts after the last change, and then nothing is left", () =>
    check(150, history, async (given) => {
      const world = await play(World, given, () => ({ type: "done" }));
      expect(world.overlaps).toEqual([]);
      expect(held(world)).toBe(0);
    }));

  test("a failing key is retried for ever, and in the end once in each longest backoff", () =>
    check(40, history, async (given) => {
      const world = await play(World, given, () => ({ type: "retry", message: "no" }));
      await vi.advanceTimersByTimeAsync(3 * LONGEST_BACKOFF);
      await observe(world, LONGEST_BACKOFF, LONGEST_BACKOFF);
      expect(held(world)).toBeLessThanOrEqual(2);
    }));

  test("a periodic key keeps running, and its timers do not multiply", () =>
    check(40, history, delay, fc.constantFrom(1, 1.2), async (given, after, jitter) => {
      const requeue = (random) => ({ after: Math.floor(after * (1 + random() * (jitter - 1))) });
      const world = await play(World, given, (random) => ({ type: "done", requeue: requeue(random) }));
      // Repeats merge when they fire or hop. Jitter can put them on two grids, each with a timer and its wake-up.
      await vi.advanceTimersByTimeAsync(Math.min(after * jitter, 15 * MINUTE) + SLACK);
      expect(held(world)).toBeLessThanOrEqual(jitter === 1 ? 2 : 4);
      await observe(world, roundDelay(after), Math.ceil(after * jitter));
    }));
});

test("a delay is rounded down, and never to less than a third", () => {
  const property = fc.property(delay, (after) => roundDelay(after) <= after && roundDelay(after) > after / 3);
  fc.assert(property, { seed: 3 });
});
