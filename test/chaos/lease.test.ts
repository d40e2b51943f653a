import { describe, test, vi } from "vitest";
import { bundle } from "./bundle.ts";
import { freeze, longPass } from "./episodes.ts";
import { withFleet } from "./fleet.ts";

// Each test starts several processes in turn, which is slow on a busy machine.
vi.setConfig({ testTimeout: 300_000 });

const script = await bundle();

test("a pass three times as long as the visibility timeout keeps its key", () => withFleet({ script }, longPass));

describe("a worker that is frozen past the timeout and resumed leaves no stale status", () => {
  test.each([
    ["when its successor wrote", { successorWrites: true, inFlight: false }],
    ["when its successor wrote nothing", { successorWrites: false, inFlight: false }],
    ["when its write was in flight and its successor wrote", { successorWrites: true, inFlight: true }],
    ["when its write was in flight and its successor wrote nothing", { successorWrites: false, inFlight: true }],
  ])("%s", (_name, options) => withFleet({ script }, (fleet) => freeze(fleet, options)));
});
