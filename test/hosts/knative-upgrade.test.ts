import { build } from "esbuild";
import { expect, onTestFinished, test, vi } from "vitest";
import { MemoryQueue } from "../../shared/queue/memory/queue.ts";
import { startWorker } from "../../shared/worker/worker.ts";
import { ROOT } from "../support/process.ts";

const wake = (extra) => ({ id: "id", message: { type: "wake", controller: "c", name: "w", cause: "test", ...extra } });

/** Works a queue with a function that runs the build "old" until `upgrade()`. `passes` names each pass that ran. */
function work(queue, outcome = { type: "done" }) {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const passes = [];
  let [running, busy] = ["old", false];
  async function execute({ build, cause }) {
    if (busy) passes.push("overlap");
    busy = true;
    await new Promise((resolve) => setTimeout(resolve, 10));
    busy = false;
    if (build && build !== running) return { type: "elsewhere" };
    passes.push(`${cause} on ${running}`);
    return outcome;
  }
  startWorker({ queue, execute, concurrency: 4, log: console });
  return { passes, upgrade: () => (running = "new") };
}

test.for([
  ["before", [wake({ build: "new" }), wake()]],
  ["after", [wake(), wake({ build: "new" })]],
])("a wake-up that names a build survives changes, and delays none, when it comes %s them", async ([, wakeups]) => {
  const queue = new MemoryQueue();
  for (const wakeup of wakeups) await queue.add([wakeup], wakeup.message.build ? "bulk" : "change");
  const { passes, upgrade } = work(queue);
  await vi.advanceTimersByTimeAsync(100);
  await queue.add([wake()], "change");
  await vi.advanceTimersByTimeAsync(100);
  expect(passes).toEqual(["test on old", "test on old"]);
  upgrade();
  await vi.advanceTimersByTimeAsync(600_000);
  expect(passes.slice(2)).toEqual(["resent on new"]);
  expect(vi.getTimerCount()).toBe(0);
});

test("a key's timer keeps ringing while a wake-up waits for its build, and is not doubled after", async () => {
  const queue = new MemoryQueue();
  const { passes, upgrade } = work(queue, { type: "done", requeue: { after: 10_000 } });
  await queue.add([wake(), wake({ build: "new" })], "change");
  await vi.advanceTimersByTimeAsync(25_000);
  expect(passes).toEqual(["test on old", "timer on old", "timer on old"]);
  upgrade();
  await vi.advanceTimersByTimeAsync(60_000);
  expect(passes).toContain("resent on new");
  expect(vi.getTimerCount()).toBe(1);
});

test("the watcher holds no code that runs a pass", async () => {
  const options = { absWorkingDir: ROOT, bundle: true, write: false, metafile: true, packages: "external" };
  const { metafile } = await build({ ...options, entryPoints: ["shared/hosts/watch.ts"], platform: "node" });
  expect(Object.keys(metafile.inputs)).toContain("shared/worker/http-executor.ts");
  expect(Object.keys(metafile.inputs)).not.toContain("shared/reconcile/pass.ts");
});
