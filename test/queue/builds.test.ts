import { expect, onTestFinished, test, vi } from "vitest";
import { BuildPolicy } from "../../shared/worker/builds.ts";

const from = (build, startedAt, more) => ({ name: "w", watcher: { build, startedAt }, ...more });

function repeatOn(policy, message) {
  policy.notice(message);
  return policy.repeatOn(message);
}

test("while two watchers overlap, the one that started last decides which build has the last pass", () => {
  const [old, current] = [new BuildPolicy("old"), new BuildPolicy("new")];
  const messages = [from("new", 2), from("old", 1), { name: "a timer" }];
  expect(messages.map((message) => repeatOn(old, message))).toEqual(["new", "new", "new"]);
  expect(messages.map((message) => repeatOn(current, message))).toEqual([undefined, undefined, undefined]);
});

test("a watcher that started last and has gone is forgotten", () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const policy = new BuildPolicy("old");
  expect(repeatOn(policy, from("new", 2))).toBe("new");
  vi.advanceTimersByTime(301_000);
  policy.notice(from("new", 2, { since: 0 }));
  expect(repeatOn(policy, from("old", 1))).toBeUndefined();
});

test("a wake-up that has waited an hour for its build runs anywhere, and does not ask for that build again", () => {
  const policy = new BuildPolicy("old");
  policy.notice(from("new", 2));
  const waited = (minutes) => ({ name: "w", build: "new", since: Date.now() - minutes * 60_000 });
  expect([59, 61].map((minutes) => policy.mustWait(waited(minutes)))).toEqual([true, false]);
  expect(policy.repeatOn(waited(61))).toBeUndefined();
});
