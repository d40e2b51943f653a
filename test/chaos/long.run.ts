import { expect, test } from "vitest";
import { bundle } from "./bundle.ts";
import { withFleet } from "./fleet.ts";
import { storm } from "./storm.ts";

const seed = process.env.CHAOS_SEED || "1";

test(`10,000 edits and 100 kills, with seed ${seed}`, async () => {
  const figures = await withFleet({ script: await bundle(), patience: 600_000 }, (fleet) =>
    storm(fleet, { seed, objects: 200, rounds: 5, edits: 2000, kills: 20, seconds: 30 }),
  );
  console.log(figures);
  expect(figures.edits).toBeGreaterThanOrEqual(10_000);
  expect(figures.kills.watch + figures.kills.work).toBeGreaterThanOrEqual(100);
}, 3_600_000);
