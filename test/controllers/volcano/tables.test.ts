import { describe, expect, test } from "vitest";
import { jobFlow } from "../../../functions/controllers/volcano/job-flow.ts";
import { queueStatus } from "../../../functions/controllers/volcano/queue.ts";
import { JobFlow, StandInJob } from "../../../functions/controllers/volcano/resources.ts";
import { standInStatus } from "../../../functions/controllers/volcano/stand-in-plan.ts";
import { tableIn } from "../../support/workloads.ts";
import { stepsOf, task } from "./support.ts";

const now = new Date("2030-01-01T00:00:00Z");
const quoted = (cell) => [...cell.matchAll(/`(\w+)`/g)].map(([, word]) => word);
const product = (...lists) => lists.reduce((all, list) => all.flatMap((a) => list.map((b) => [...a, b])), [[]]);

/** Every case must fit a row and do as it says, and every row must be the first to fit some case. */
async function checkTable(heading, cases, fits, check) {
  const rows = tableIn("docs/volcano.md", heading);
  const used = new Set();
  for (const each of cases) {
    const row = rows.find((candidate) => fits(candidate, each));
    expect(row, JSON.stringify(each)).toBeDefined();
    used.add(row);
    await check(row, each, JSON.stringify(each));
  }
  expect(rows.filter((row) => !used.has(row))).toEqual([]);
}

describe("the docs' table is what the code does", () => {
  test("for a JobFlow", async () => {
    const ends = ["Completed", "Failed", "Terminated", "Aborted"];
    const phases = ["absent", "", "Pending", "Running", "Restarting", "Completing", "Terminating", "Aborting", ...ends];
    const froms = [undefined, "Pending", "Running", "Succeed", "Failed"];
    const fits = (row, [from = "Pending", _policy, ...steps]) => {
      const method = { any: "every", all: "every", some: "some" }[row.Steps.split(" ")[0]];
      const holds = (phase) => row.Steps === "any" || quoted(row.Steps).includes(phase);
      return quoted(row.From).includes(from) && steps[method](holds);
    };
    const cases = product(froms, ["retain", "delete"], phases, phases);
    await checkTable("JobFlow transitions", cases, fits, async (row, [from, jobRetainPolicy, ...steps], title) => {
      const jobs = steps
        .map((phase, index) => ({ metadata: { name: `f-${"ab"[index]}` }, status: { state: { phase } } }))
        .filter(({ status }) => status.state.phase !== "absent");
      const spec = JobFlow.spec.parse({ flows: stepsOf({ a: [], b: [] }), jobRetainPolicy });
      const did = { To: undefined, started: 0, deleted: 0 };
      await jobFlow.reconcile(
        { metadata: { name: "f", namespace: "n" }, spec, status: from && { state: { phase: from } } },
        {
          now: () => now,
          event: () => {},
          unknownFields: async () => [],
          owned: async () => jobs,
          get: async () => ({ spec: {} }),
          saveStatus: async ({ state }) => Object.assign(did, { To: `\`${state.phase}\`` }),
          ensure: async () => did.started++,
          delete: async () => did.deleted++,
        },
      );
      const deletes = { no: false, "if `jobRetainPolicy` is `delete`": jobRetainPolicy === "delete" };
      expect(did, title).toEqual({
        To: row.To,
        started: { yes: 2 - jobs.length, no: 0 }[row["Starts steps"]],
        deleted: deletes[row["Deletes Jobs"]] * jobs.length,
      });
    });
  });

  test("for a Queue", async () => {
    const cases = product([undefined, "Open", "Closing", "Closed", "Unknown"], ["q", "other"]);
    const fits = (row, [from, queue]) =>
      [from ? `\`${from}\`` : "unset", "any other"].includes(row.From) &&
      { any: true, none: queue !== "q" }[row.PodGroups];
    await checkTable("Queue transitions", cases, fits, (row, [state, queue], title) => {
      const status = queueStatus({ metadata: { name: "q" }, status: { state } }, [{ spec: { queue } }]);
      expect(status.state, title).toBe(row.To === "unchanged" ? state : quoted(row.To)[0]);
    });
  });

  test("for the stand-in", async () => {
    const phases = ["Pending", "Running", "Succeeded", "Failed"];
    const froms = ["Pending", "Running", "Completed", "Failed"];
    // Task a has the first two pods and needs one of them. Task b has the third.
    const tasks = [task("a", { replicas: 2, minAvailable: 1 }), task("b")];
    const cases = product(froms, [undefined, 1, 3], [undefined, 1, 3], phases, phases, phases);
    const fits = (row, [from, minAvailable = 2, minSuccess, ...pods]) => {
      const count = (...wanted) => pods.filter((phase) => wanted.includes(phase)).length;
      const ended = count("Succeeded", "Failed") === 3;
      const eachTask = minAvailable < 2 || (pods.slice(0, 2).includes("Succeeded") && pods[2] === "Succeeded");
      const meanings = {
        any: true,
        "`minSuccess` succeeded": count("Succeeded") >= minSuccess,
        "all ended, `minAvailable` succeeded in the Job and in each task, and no `minSuccess` is set":
          ended && count("Succeeded") >= minAvailable && eachTask && !minSuccess,
        "all ended": ended,
        "`minAvailable` running or ended": 3 - count("Pending") >= minAvailable,
      };
      return quoted(row.From).includes(from) && meanings[row.Pods];
    };
    await checkTable("Stand-in transitions", cases, fits, (row, [from, minAvailable, minSuccess, ...pods], title) => {
      const spec = StandInJob.spec.parse({ tasks, minAvailable, minSuccess });
      const job = { metadata: { creationTimestamp: now.toISOString() }, spec, status: { state: { phase: from } } };
      const live = pods.map((phase, index) => ({
        metadata: { labels: { "volcano.sh/task-spec": "aab"[index] } },
        status: { phase },
      }));
      expect(standInStatus(job, live, now).state.phase, title).toBe(row.To === "unchanged" ? from : quoted(row.To)[0]);
    });
  });
});
