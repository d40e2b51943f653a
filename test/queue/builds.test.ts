import { expect, test } from "vitest";
import { BuildPolicy } from "../../shared/worker/builds.ts";
import { followUp } from "../../shared/worker/follow-up.ts";

const minutesAgo = (minutes) => Date.now() - minutes * 60_000;
const from = (build, startedAt, age = 0) => ({ name: "w", watcher: { build, startedAt, aliveAt: minutesAgo(age) } });

function repeatOn(policy, message) {
  policy.notice(message);
  return policy.repeatOn(message)?.build;
}

test("while two watchers overlap, the one that started last decides which build has the last pass", () => {
  const [old, current] = [new BuildPolicy("old"), new BuildPolicy("new")];
  const messages = [from("new", 2), from("old", 1), { name: "a timer" }];
  expect(messages.map((message) => repeatOn(old, message))).toEqual(["new", "new", "new"]);
  expect(messages.map((message) => repeatOn(current, message))).toEqual([undefined, undefined, undefined]);
});

test("a watcher that started last and has gone is forgotten, though its messages still go round", () => {
  const policy = new BuildPolicy("old");
  const gone = from("new", 2, 6);
  expect(repeatOn(policy, gone)).toBe("new");
  expect(repeatOn(policy, from("old", 1))).toBeUndefined();
  expect(repeatOn(policy, gone)).toBeUndefined();
});

test("a wake-up does not wait for a build that ours has replaced", () => {
  const policy = new BuildPolicy("b");
  policy.notice(from("b", 2));
  const waitsFor = (build, startedAt) => policy.mustWait({ ...from(build, startedAt), build });
  expect([waitsFor("a", 1), waitsFor("c", 3)]).toEqual([false, true]);
});

test("after a rollback, two builds do not hand a key back and forth", () => {
  const workers = { a: new BuildPolicy("a"), b: new BuildPolicy("b") };
  workers.a.notice(from("b", 2));
  workers.b.notice(from("a", 3));
  const passes = [];
  for (let message = { name: "w", build: "a" }; message && passes.length < 10; ) {
    const worker = workers[message.build];
    passes.push(message.build);
    worker.notice(message);
    [message] = followUp(message, { type: "done", repeatOn: worker.repeatOn(message) }).wake;
  }
  expect(passes).toEqual(["a", "b", "a"]);
});

test("a worker that has just started learns of an upgrade from a retry, and nothing from an old timer", () => {
  const retry = followUp(from("new", 2), { type: "retry" }).timer.message;
  expect(repeatOn(new BuildPolicy("old"), retry)).toBe("new");
  expect(repeatOn(new BuildPolicy("new"), from("old", 1, 61))).toBeUndefined();
});

test("a wake-up that has waited an hour for its build runs anywhere, and does not ask for that build again", () => {
  const policy = new BuildPolicy("old");
  policy.notice(from("new", 2));
  const waited = (minutes) => ({ name: "w", build: "new", since: minutesAgo(minutes) });
  expect([59, 61].map((minutes) => policy.mustWait(waited(minutes)))).toEqual([true, false]);
  expect(policy.repeatOn(waited(61))).toBeUndefined();
});
