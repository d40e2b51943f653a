import { spawnSync } from "node:child_process";
import fc from "fast-check";
import stringWidth from "string-width";
import { expect, onTestFinished, test, vi } from "vitest";
import { nextPass } from "../../infra/dev/app-events.ts";
import { renderFrame } from "../../infra/dev/frame.ts";
import { RowStore } from "../../infra/dev/rows.ts";
import { SqsSender } from "../../shared/queue/sqs/sender.ts";
import { followUp } from "../../shared/worker/follow-up.ts";
import { widgetApp } from "../cli/support.ts";
import { uniqueGroup } from "../cli/widgets.ts";
import { cluster, createNamespace } from "../support/cluster.ts";
import { CLI, startProcess, writeApp } from "../support/process.ts";
import { after, widget } from "./support.ts";

const NOW = 1_000_000;
const TITLE = "KUBECONFIG=/tmp/a-folder-with-a-long-name/kubelatch-abcdef/kubeconfig";
const subject = (name: string) => ({
  key: { controller: "c", namespace: "default", name },
  kind: "Site",
  shared: false,
});
const pass = (name: string, outcome = "done", rest = {}) => ({
  ...subject(name),
  outcome,
  state: "Ready=True",
  why: "",
  duration: 1,
  frames: [],
  ...rest,
});

function crowded(): RowStore {
  const board = new RowStore();
  for (let index = 0; index < 500; index++) board.ended(pass(`s-${index}`));
  board.ended(
    pass("s-400", "retry", { why: "接続できません🔥\x1b[2J\u009b".repeat(9), next: { at: NOW + 8000, exact: true } }),
  );
  board.ended(pass("s-450", "stalled", { why: "BadPlan: no such plan" }));
  board.ended(pass("s-300", "pending", { next: { at: NOW + 90_000, exact: false } }));
  board.began(subject("hung"), NOW - 5000);
  return board;
}

function frame(board: RowStore, columns: number, rows: number, problems: string[] = [], now = NOW) {
  const view = {
    title: TITLE,
    caution: "",
    namespace: "default",
    problems,
    rows: board.rows,
    lines: ["older", "newest"],
    keys: true,
  };
  return renderFrame(view, { columns, rows }, now);
}

test("objects in trouble come first, the rest are counted, and retries count down", () => {
  const { body } = frame(crowded(), 80, 24);
  const rows = body.filter((line) => line.startsWith("site/"));
  expect(rows.slice(0, 5).map((line) => line.split(/ {2,}/).slice(0, 4))).toEqual([
    ["site/s-450", "stalled", "2", "-"],
    ["site/s-400", "failing", "2", "in 8s"],
    ["site/hung", "running", "0", "-"],
    ["site/s-300", "pending", "2", "by 1m30s"],
    ["site/s-0", "done", "1", "-"],
  ]);
  expect(body).toContain(`${501 - rows.length} more: ${501 - rows.length} done`);
  expect(body.at(-1)).toBe("newest");
  expect(frame(crowded(), 80, 24, [], NOW + 3000).body.join("\n")).toContain("in 5s");
});

test("a frame fits any terminal, holds no control character, and keeps the title whole", () => {
  const board = crowded();
  const problem = `Not reloaded\napp.ts:3:7: ${"壊れた\x1b]0;x\x07 ".repeat(60)}`;
  for (const columns of [1, 2, 13, 40, 59, 80, 250]) {
    for (const rows of [1, 2, 3, 6, 10, 24, 70]) {
      const { title, titleRows, body } = frame(board, columns, rows, [problem]);
      expect(titleRows + body.length).toBeLessThanOrEqual(rows);
      expect(body.filter((line) => stringWidth(line) > columns || /\p{Cc}/u.test(line))).toEqual([]);
      if (columns < 40 || rows < 10) continue;
      expect(title).toBe(TITLE);
      expect(body.join("\n")).toContain("app.ts:3:7");
    }
  }
});

test("a deleted object leaves the table, also during a reload, and the others keep their counts", () => {
  const board = new RowStore();
  for (const name of ["kept", "deleted", "missed"]) board.ended(pass(name));
  board.ended(pass("deleted", "skipped"));
  expect(board.rows.map(({ key }) => key.name)).toEqual(["kept", "missed"]);
  board.restart();
  board.ended(pass("kept"));
  expect(board.rows).toMatchObject([{ key: { name: "kept" }, passes: 2 }]);
});

test("quick passes push no row aside, and counts outlast reloads that follow each other", () => {
  const board = crowded();
  board.restart();
  board.ended(pass("s-1"));
  board.restart();
  for (const name of ["s-0", "s-300", "new"]) board.began(subject(name), NOW);
  const rows = frame(board, 80, 24).body.filter((line) => line.startsWith("site/"));
  expect(rows.map((line) => line.split(/ {2,}/).slice(0, 4))).toEqual([
    ["site/s-300", "pending", "2", "-"],
    ["site/s-0", "done", "1", "-"],
  ]);
});

test("no SQS timer is due later than the table says", () => {
  vi.useFakeTimers({ now: NOW, toFake: ["Date"] });
  onTestFinished(() => vi.useRealTimers());
  const sender = new SqsSender("app", undefined);
  const store = vi.spyOn(sender, "storeTimer").mockResolvedValue();
  const outcomes = fc.oneof(
    fc.constant({ type: "retry", message: "" }),
    fc.nat(10_000_000).map((after) => ({ type: "done", requeue: { after } })),
    fc.nat(2 * NOW).map((at) => ({ type: "pending", requeue: { at } })),
  );
  const holds = fc.property(outcomes, fc.nat(12), fc.string(), (outcome, attempt, name) => {
    const message = { type: "wake", controller: "c", name, cause: "change", attempt };
    sender.setTimer(followUp(message, outcome).timer);
    expect(store.mock.lastCall[0].due).toBeLessThanOrEqual(nextPass(message, outcome, NOW, "app").at);
  });
  fc.assert(holds, { seed: 1, numRuns: 300 });
});

const hasScript = spawnSync("script", ["--version"], { encoding: "utf8" }).stdout?.includes("util-linux");

test.skipIf(!hasScript).each(["xterm", "dumb"])(
  "a terminal of type %s gets only what it can take, and is restored",
  async (TERM) => {
    const group = uniqueGroup();
    const body = 'console.log("\\x1b]0;title\\x07", process.ppid); throw new Error("no\\x1b[5m");';
    const APP = writeApp(widgetApp(group, body), { "one.yaml": widget(group, "one") });
    const env = {
      TERM,
      APP,
      CLI,
      NODE: process.execPath,
      CONFIG: cluster.kubeconfig,
      NS: await createNamespace(),
      NO_COLOR: "1",
      SHELL: "/bin/sh",
      LATCH_LOG_LEVEL: "silent",
    };
    const dev = '"$NODE" "$CLI" dev --app "$APP" --apply "$(dirname "$APP")/one.yaml" --kubeconfig "$CONFIG" -n "$NS"';
    const terminal = startProcess("script", ["-qec", `stty cols 100 rows 24; ${dev}; stty -a`, "/dev/null"], { env });
    // The third failure in a row is followed by 4 s, and every later one by more.
    const sign = TERM === "dumb" ? "/one retry" : /widget\/one +failing +\d+ +in ([3-9]|\d\d)s/;
    const [, pid] = (await after(terminal, () => {}, sign, /u0007 \d+\D/)).match(/u0007 (\d+)/);
    process.kill(Number(pid), "SIGTERM");
    expect(await terminal.exited).toBe(0);

    const sequences = terminal.stdout().split("\x1b").slice(1);
    if (TERM === "dumb") return expect(sequences).toEqual([]);
    expect(sequences.filter((text) => !/^\[(\?\d+[hl]|\d*H|J|2K)/.test(text))).toEqual([]);
    expect(sequences.at(-2)).toBe("[?25h");
    expect(sequences.at(-1)).toMatch(/^\[\?1049l.*Stopping.* icanon .* echo /s);
  },
);
