import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Fights } from "../../shared/sources/watch/fights.ts";

// The watcher's view of minutes of writes, on a fake clock. test/day-two/hot-loops.test.ts has real fights.

beforeEach(() => void vi.useFakeTimers({ now: 1_800_000_000_000 }));
afterEach(() => void vi.useRealTimers());

const OURS = "app/c";
const KEY = { type: "wake", controller: "c", name: "w", cause: "test" };
const watching = (controller, name) => ({ type: "changed", controller, resource: "widgets", name, cause: "test" });

function watcher() {
  const warnings = [];
  const fights = new Fights("app", { warn: ({ why }) => warnings.push(why) });
  const objects = new Map();
  /** `manager` writes an object now. Gives how long the wake-up is held, if it is. */
  function write(object, manager, { message = KEY, subresource, namespace, generation, ...more } = {}) {
    const entries = objects.get(object) ?? new Map();
    objects.set(object, entries);
    if (manager) entries.set(manager, { manager, subresource, time: new Date().toISOString().slice(0, 19) });
    return fights.slowdown(message, {
      object,
      meta: { uid: object, namespace, generation, managedFields: [...entries.values()] },
      ...more,
    })?.delay;
  }
  /** Calls `act` every `ms` for a minute. Gives the second at which it was first slowed, if it was. */
  function repeat(ms, act) {
    let slowedAt;
    for (let elapsed = 0; elapsed < 60_000; elapsed += ms) {
      if (act(elapsed / ms) !== undefined) slowedAt ??= elapsed / 1000;
      vi.advanceTimersByTime(ms);
    }
    return slowedAt;
  }
  return { write, repeat, warnings };
}

const status = { subresource: "status" };

test.for([
  ["a child changed on every pass", 1000, (write) => write("Secret/a", OURS), "itself over Secret/a"],
  ["a quick rival", 100, (write) => write("Pod/a", "rival") ?? write("Pod/a", OURS), "rival over Pod/a"],
  ["a rival that polls", 3000, (write) => write("Pod/a", "rival") ?? write("Pod/a", OURS), "rival over Pod/a"],
  ["a child whose status follows", 1000, (write) => write("Job/a", OURS) ?? write("Job/a", "kube", status), "itself"],
  ["a rival's annotation", 400, (write) => write("Widget/w", "rival", { intent: "1", generation: 1 }), "rival over"],
  ["a new child on every pass", 100, (write, n) => write(`Secret/${n}`, OURS, { event: "created" }), "itself"],
  ["its own annotation", 200, (write) => write("Widget/w", `${OURS}/metadata`, { intent: "1" }), "itself"],
  [
    "a rival that removes our status",
    1000,
    (write) => write("Widget/w", "wiper", { intent: "1", statusTime: new Date().toISOString() }),
    "wiper",
  ],
  [
    "a child that is named anew on every pass",
    100,
    (write, n) => write(`Pod/${n + 1}`, OURS, { event: "created" }) ?? write(`Pod/${n}`, "", { event: "deleted" }),
    "itself over Pod/",
  ],
  [
    "a Job that is named anew on every pass, and gets a status",
    100,
    (write, n) => {
      write(`Job/${n + 1}`, OURS, { event: "created" });
      write(`Job/${n}`, "", { event: "deleted" });
      return write(`Job/${n + 1}`, "kube", status);
    },
    "itself over Job/",
  ],
  [
    "a child that someone keeps deleting",
    1000,
    (write) => write("Pod/a", OURS, { event: "created" }) ?? write("Pod/a", "", { event: "deleted" }),
    "whatever deletes it",
  ],
  [
    "a watched object that it patches",
    500,
    (write) => write("Secret/a", OURS, { message: watching("c", "a") }),
    "itself",
  ],
])("%s is slowed within half a minute, and named once", ([, ms, act, named]) => {
  const { write, repeat, warnings } = watcher();
  const slowedAt = repeat(ms, (n) => act(write, n));
  expect(slowedAt).toBeGreaterThanOrEqual(20);
  expect(slowedAt).toBeLessThan(30);
  expect(warnings).toEqual([expect.stringContaining(named)]);
});

test("two controllers that watch each other's changing status are slowed", () => {
  const { write, repeat, warnings } = watcher();
  const act = () =>
    write("A/a", "app/a", { message: watching("b", "a"), ...status }) ??
    write("B/b", "app/b", { message: watching("a", "b"), ...status });
  expect(repeat(500, act)).toBeLessThan(30);
  expect(warnings).toContainEqual(expect.stringContaining("app/a over A/a"));
});

test.for([
  ["500 Jobs that finish", 100, (write, n) => write(`Job/${n}`, "kube", status)],
  ["one child whose status keeps changing", 200, (write) => write("Deployment/a", "kube", status)],
  ["such a child, mirrored in another", 1000, (write) => write("Job/a", "kube", status) ?? write("Secret/sum", OURS)],
  [
    "Jobs that are created one by one, and start",
    100,
    (write, n) => write(`Job/${n}`, OURS, { event: "created" }) ?? write(`Job/${n}`, "kube", status),
  ],
  ["a child that is added every 3 s", 3000, (write, n) => write(`Secret/${n}`, OURS, { event: "created" })],
  ["edits of a primary with no generation", 400, (write) => write("ConfigMap/w", "user", { intent: "1" })],
  ["a primary whose status is busy", 400, (write) => write("Job/w", "kube", { intent: "1", generation: 1, ...status })],
  [
    "children of one name in many namespaces",
    100,
    (write, n) => write("ConfigMap/ca", OURS, { event: "created", namespace: `n${n}` }),
  ],
  [
    "Jobs that each run for 3 s and are deleted",
    1000,
    (write, n) =>
      write(`Job/${n + 3}`, OURS, { event: "created" }) ??
      write(`Job/${n + 1}`, "kube", status) ??
      write(`Job/${n}`, "", { event: "deleted" }),
  ],
  ["children that are changed one by one", 100, (write, n) => write(`Job/${n}`, OURS)],
  ["a child that is repaired every 10 s", 10_000, (write) => write("Pod/a", "person") ?? write("Pod/a", OURS)],
  [
    "a spec that keeps being edited",
    1000,
    (write, n) => write("Widget/w", "user", { intent: `${n}` }) ?? write("Pod/a", OURS),
  ],
  [
    "a busy object that is only watched",
    500,
    (write) => write("A/a", "app/a", { message: watching("b", "a"), ...status }),
  ],
  ["a busy object of its own kind", 500, (write) => write("A/a", OURS, { message: watching("c", "a"), ...status })],
])("no fight is seen in %s", ([, ms, act]) => {
  const { write, repeat, warnings } = watcher();
  expect(repeat(ms, (n) => act(write, n))).toBeUndefined();
  expect(warnings).toEqual([]);
});

test("a slowed key stays slow at one round in 10 s, takes other changes at once, and recovers", () => {
  const { write, repeat, warnings } = watcher();
  const fight = () => {
    write("Pod/a", "rival");
    return write("Pod/a", OURS);
  };
  repeat(1000, fight);
  repeat(10_000, () => expect(fight()).toBeLessThanOrEqual(10_000));
  expect(write("Pod/a", "person")).toBeUndefined();
  expect(write("Job/other", "kube")).toBeUndefined();
  expect(fight()).toBeDefined();
  vi.advanceTimersByTime(26_000);
  expect(write("Pod/a", "rival")).toBeUndefined();
  expect(warnings).toHaveLength(1);
});

test("an edit of the spec, a deletion or un-pausing ends the slowing", () => {
  const { write, repeat } = watcher();
  write("Widget/w", "user", { intent: "1" });
  expect(repeat(1000, () => write("Pod/a", OURS))).toBeDefined();
  expect(write("Widget/w", "user", { intent: "2" })).toBeUndefined();
  expect(write("Pod/a", OURS)).toBeUndefined();
});
