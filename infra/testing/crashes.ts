import { pause } from "../../shared/util/alarm.ts";
import { settleAll } from "../../shared/util/settle.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { messageOf } from "../../shared/util/text.ts";
import { describePasses, section } from "./describe.ts";
import type { Driver } from "./driver.ts";
import { type ClusterState, type NamespaceOptions, openNamespace, type TestNamespace } from "./namespace.ts";
import { failureOf, pauseBetweenPolls, type WaitOptions, wasRefused } from "./settle.ts";
import { differences, type Snapshot, scrub, takeSnapshot } from "./snapshot.ts";
import { type FaultType, isEvent } from "./writes.ts";

/** What happens in each run. Every run has a namespace of its own, so keep any outside state by `ns.name`. */
export interface CrashScenario extends NamespaceOptions, WaitOptions {
  /** What a user does. The app settles after each step, and a step may call `ns.settle({ until })` itself. */
  steps: readonly ((ns: TestNamespace) => unknown)[];
  /** Whether the end has been reached. Give it when Kubernetes' controllers or simulated pods have a part to play. */
  until?: ((ns: TestNamespace) => unknown) | undefined;
  /** Judges the end of each run in place of the comparison. It fails the run by throwing or by giving `false`. */
  invariant?: ((ns: TestNamespace) => unknown) | undefined;
  /** Paths not to compare, such as `status.elapsed`. `*` matches anything, and `Job:` in front limits one to a kind. */
  ignore?: readonly string[] | undefined;
  /** How many runs go at once. 4 unless given. */
  concurrency?: number | undefined;
}

export interface CrashReport {
  /** The clean run's writes, such as `PATCH sites/hello/status #2`. Events are left out. */
  writes: string[];
  /** The faults that fired, and were survived. */
  survived: string[];
  /** The faults that did not fire, as their run never made that write. They prove nothing. */
  missed: string[];
}

interface Fault {
  write: string;
  type: FaultType;
}

interface Run {
  ns: TestNamespace;
  driver: Driver;
  writes: string[];
}

/**
 * A run with the wrong result fails only once nothing has changed for this long, as Kubernetes' controllers may
 * lag.
 */
const UNCHANGED_TIMEOUT = 5000;
/** A run whose objects keep changing fails after this many polls. */
const MAX_POLLS = 300;
/** A settled app may write in answer to a late change by Kubernetes' controllers, but not in this many rounds. */
const MAX_WRITING_ROUNDS = 3;
const SHOWN_DIFFERENCES = 20;

const describeFault = ({ write, type }: Fault): string =>
  type === "crash" ? `a crash before ${write}` : `losing the reply to ${write}`;

export async function checkCrashes(cluster: ClusterState, scenario: CrashScenario): Promise<CrashReport> {
  const { steps, concurrency = 4 } = scenario;
  if (!Array.isArray(steps) || steps.length === 0)
    throw new SetupError("checkCrashes needs steps: a list of functions");
  if (!(concurrency >= 1)) throw new SetupError("checkCrashes needs a concurrency of 1 or more");

  return withRun(cluster, scenario, undefined, async (clean) => {
    const writes = [...clean.writes];
    if (writes.length === 0) throw new Error("The clean run wrote nothing, so there is no write to crash at");
    const faults = writes.flatMap((write) => (["crash", "lost reply"] as const).map((type) => ({ write, type })));
    const fired = new Set<Fault>();
    const failures = new Map<Fault, unknown>();
    async function attempt(fault: Fault): Promise<void> {
      if (failures.size > 0) return;
      try {
        await withRun(cluster, scenario, { ...fault, clean }, async (run) => {
          if (run.writes.includes(fault.write)) fired.add(fault);
        });
      } catch (error) {
        failures.set(fault, error);
      }
    }
    await settleAll(faults, attempt, concurrency);

    const first = faults.find((fault) => failures.has(fault));
    if (first) throw failures.get(first);
    const missed = faults.filter((fault) => !fired.has(fault)).map(describeFault);
    if (fired.size === 0)
      throw new Error(section("No fault fired, as no run repeated a write of the clean one", writes));
    if (missed.length > 0)
      process.emitWarning(section(`${missed.length} of ${faults.length} faults did not fire`, missed));
    return { writes, survived: faults.filter((fault) => fired.has(fault)).map(describeFault), missed };
  });
}

/** Runs the scenario in a new namespace and checks the result. The namespace stays until `after` has finished. */
async function withRun<T>(
  cluster: ClusterState,
  scenario: CrashScenario,
  fault: (Fault & { clean: Run }) | undefined,
  after: (run: Run) => Promise<T>,
): Promise<T> {
  const { ns, driver } = await openNamespace(cluster, scenario);
  const run: Run = { ns, driver, writes: [] };
  driver.injectFault = (sent) => {
    // Events go out once the controller has finished, and nothing depends on them.
    if (isEvent(sent)) return undefined;
    const prefix = `${scrub(sent, ns.name)} #`;
    const earlier = run.writes.filter((each) => each.startsWith(prefix));
    const write = `${prefix}${earlier.length + 1}`;
    run.writes.push(write);
    return write === fault?.write ? fault.type : undefined;
  };
  try {
    await runScenario(run, scenario, fault?.clean).catch((cause) => {
      throw new Error(`The crash check failed ${describeRun(run, fault)}.\n${messageOf(cause)}`, { cause });
    });
    return await after(run);
  } finally {
    await ns.close();
  }
}

function describeRun(run: Run, fault: Fault | undefined): string {
  if (!fault) return "in the clean run";
  if (!run.writes.includes(fault.write)) return `in a run that never came to ${fault.write}`;
  return `after ${describeFault(fault)}`;
}

/** Runs the steps, and then waits until the result is right and a further round of passes writes nothing. */
async function runScenario(run: Run, scenario: CrashScenario, clean: Run | undefined): Promise<void> {
  const { ns, driver } = run;
  const { steps, until, timeout } = scenario;
  function fail(text: string): Error {
    const notable = ns.passes.filter(({ writes, outcome }) => writes.length > 0 || outcome === "crashed");
    return new Error(`${text}\n${describePasses(notable)}`);
  }
  for (const [index, step] of steps.entries()) {
    if (index > 0) await ns.settle({ timeout });
    await step(ns);
  }

  let last: { snapshot: Snapshot; since: number } | undefined;
  let polls = 0;
  let writingRounds = 0;
  while (true) {
    await ns.settle({ timeout, until: until && (() => until(ns)) });
    const snapshot = await takeSnapshot(driver, scenario.ignore);
    const mismatch = await findMismatch(ns, snapshot, scenario, clean);
    if (mismatch) {
      if (!last || differences(last.snapshot, snapshot).length > 0) last = { snapshot, since: Date.now() };
      if (Date.now() - last.since > UNCHANGED_TIMEOUT || polls > MAX_POLLS) throw fail(mismatch);
      await pauseBetweenPolls(polls++);
      continue;
    }
    ns.clock.advance("1s");
    // A controller may read the real clock instead, and round it to the second.
    if (!clean) await pause(1000 - (Date.now() % 1000));
    const passes = await driver.round();
    const refused = passes.find(wasRefused);
    if (refused) throw fail(`A pass still fails: ${refused.error}`);
    const lateWrites = passes.flatMap(({ writes }) => writes);
    if (lateWrites.length === 0) return;
    writingRounds++;
    if (writingRounds >= MAX_WRITING_ROUNDS)
      throw fail(section("It never goes silent. A second later, another pass writes", lateWrites));
  }
}

/** How the run's result breaks the invariant or differs from the clean run's, or `undefined` if it is right. */
async function findMismatch(
  ns: TestNamespace,
  snapshot: Snapshot,
  scenario: CrashScenario,
  clean?: Run,
): Promise<string | undefined> {
  const { invariant, ignore } = scenario;
  if (invariant) {
    const why = await failureOf(async () => (await invariant(ns)) !== false);
    return why === undefined ? undefined : `The invariant does not hold: ${why}`;
  }
  // The clean run is read afresh, as the garbage collector may not have finished there when it settled.
  const lines = clean ? differences(await takeSnapshot(clean.driver, ignore), snapshot) : [];
  if (lines.length === 0) return undefined;
  const more = lines.length > SHOWN_DIFFERENCES ? [`and ${lines.length - SHOWN_DIFFERENCES} more`] : [];
  return section("It settled on other objects", [...lines.slice(0, SHOWN_DIFFERENCES), ...more]);
}
