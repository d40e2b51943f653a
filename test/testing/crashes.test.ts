import { randomBytes } from "node:crypto";
import { isConditionTrue, kinds } from "kubelatch";
import { beforeAll, describe, expect, test } from "vitest";
import { testCluster } from "../support/cluster.ts";
import { appOf, createWidget, failureOf, Widget } from "./support.ts";

beforeAll(() => testCluster.install({ app: appOf(() => {}) }));

const check = (reconcile, { controller, ...scenario } = {}) =>
  testCluster.checkCrashes({ app: appOf(reconcile, controller), steps: [createWidget], ...scenario });
const random = () => `x${randomBytes(4).toString("hex")}`;
const createChild = (ctx, name) => ctx.apply(kinds.ConfigMap, { metadata: { name } });
const hasOneChild = async (ns) => expect(await ns.list(kinds.ConfigMap)).toHaveLength(1);

async function recordsARandomName(_widget, ctx) {
  if (!ctx.status.child) await ctx.saveStatus({ child: random() });
  await createChild(ctx, ctx.status.child);
}

describe.concurrent("the crash checker", { timeout: 300_000 }, () => {
  test("fails a controller that names a child at random on every pass", async () => {
    const failure = await failureOf(check(async (_widget, ctx) => void (await createChild(ctx, random()))));
    expect(failure).toMatch(/in the clean run.\n.*never goes silent.*PATCH configmaps\/x/);
  });

  test("fails a controller whose write is refused, with the server's reason first", async () => {
    const child = { metadata: { name: "a" }, data: { "no spaces": "" } };
    const failure = await failureOf(check(async (_widget, ctx) => void (await ctx.apply(kinds.ConfigMap, child))));
    expect(failure).toMatch(/in the clean run.\n.*still fails.*ConfigMap "a" is invalid/);
    expect(failure).toMatch(/\nPasses:\n(.+\n){1,3}.*stalled .*, sent PATCH configmaps\/a.* \(x\d\)$/);
  });

  test("fails a controller that names a child at random once", async () => {
    const failure = await failureOf(check(recordsARandomName));
    expect(failure).toContain("after a crash before PATCH widgets/a/status #1");
    expect(failure).toMatch(/ConfigMap x\w+ is missing/);
  });

  test("fails a controller that creates before it records, naming the write and the difference", async () => {
    const failure = await failureOf(
      check(async (_widget, ctx) => {
        const child = ctx.status.child ?? `a-${(await ctx.owned(kinds.ConfigMap)).length}`;
        await createChild(ctx, child);
        return { status: { child } };
      }),
    );
    expect(failure).toContain("after losing the reply to PATCH configmaps/a-0 #1");
    expect(failure).toContain('Widget a: status.child is "a-1", and "a-0" in the clean run');
    expect(failure).toContain("ConfigMap a-1 exists, and does not in the clean run");
  });

  test.each([
    ["the time", (ctx) => ctx.now().toISOString()],
    ["the time in seconds", (ctx) => ctx.now().toISOString().slice(0, 19)],
    ["the real time in seconds", () => new Date().toISOString().slice(0, 19)],
  ])("fails a controller that writes %s into its status", async (_what, time) => {
    const failure = await failureOf(check((_widget, ctx) => ({ status: { note: time(ctx) } })));
    expect(failure).toMatch(/never goes silent.*PATCH widgets\/a\/status/s);
  });

  test("fails a controller that records an event on every pass", async () => {
    const failure = await failureOf(check((_widget, ctx) => ctx.event({ reason: "Looked", message: "again" })));
    expect(failure).toMatch(/never goes silent.*POST events\/Looked/s);
  });

  test("takes an invariant in place of the comparison, and says which faults did not fire", async () => {
    const { writes, survived, missed } = await check(recordsARandomName, { invariant: hasOneChild });
    expect(writes).toHaveLength(3);
    expect(missed).toEqual([`a crash before ${writes[1]}`, `losing the reply to ${writes[1]}`]);
    expect(survived).toHaveLength(4);
    expect(survived.join()).not.toContain("configmaps");
  });

  test("fails a run that breaks the invariant", async () => {
    async function reconcile(_widget, ctx) {
      const child = ctx.status.child ?? random();
      await createChild(ctx, child);
      return { status: { child } };
    }
    const failure = await failureOf(check(reconcile, { invariant: hasOneChild }));
    expect(failure).toMatch(/after a crash before PATCH widgets\/a\/status #1.\nThe invariant does not hold.*got 2/);
  });

  test("fails when no fault fired, or there is no write", async () => {
    const steps = [(ns) => ns.apply(Widget, { metadata: { name: random() } })];
    expect(await failureOf(check(() => {}, { steps, invariant: () => true }))).toContain("No fault fired");
    expect(await failureOf(check(() => {}, { steps: [() => {}] }))).toContain("wrote nothing");
  });

  test("compares all but the paths that it is told to ignore", async () => {
    const reconcile = (_widget, ctx) => ({ status: { note: ctx.status.note ?? random() } });
    const [failure, report] = await Promise.all([
      failureOf(check(reconcile, { ignore: ["ConfigMap:status.note", "status.not"] })),
      check(reconcile, { ignore: ["Widget:*.note"] }),
    ]);
    expect(failure).toContain("Widget a: status.note is");
    expect(report.survived).toHaveLength(2);
  });

  test("lets nothing of a pass run after its crash, while a lost reply is an error that it sees", async () => {
    const [caught, firstPasses] = [[], []];
    await check(
      async (_widget, ctx) => {
        await createChild(ctx, "first").catch(({ name }) => caught.push(name));
        await createChild(ctx, "second");
      },
      { invariant: (ns) => firstPasses.push(`${ns.passes[0].outcome} after ${ns.passes[0].writes.length}`) },
    );
    expect(caught).toEqual(["ConnectionError"]);
    expect(firstPasses.filter((pass) => pass.startsWith("crashed")).sort()).toEqual(
      [0, 1, 2].map((writes) => `crashed after ${writes}`),
    );
  });

  test("passes a controller whose Job runs a pod with a generated name", async () => {
    const template = { spec: { restartPolicy: "Never", containers: [{ name: "main", image: "none" }] } };
    async function reconcile(_widget, ctx) {
      const job = await ctx.ensure(kinds.Job, { metadata: { name: "a" }, spec: { template } });
      if (!isConditionTrue(job, "Complete")) return { pending: { reason: "Running", message: "" } };
      return { status: { child: (await ctx.list(kinds.Pod))[0].metadata.name } };
    }
    const report = await check(reconcile, {
      controller: { owns: [kinds.Job], uses: [{ resource: kinds.Pod }] },
      steps: [createWidget, (ns) => ns.simulatePods()],
      until: async (ns) => isConditionTrue(await ns.get(Widget, "a"), "Ready"),
    });
    expect(report.writes).toEqual(["PATCH jobs/a #1", "PATCH widgets/a/status #1", "PATCH widgets/a/status #2"]);
    expect(report.survived).toHaveLength(6);
  });
});
