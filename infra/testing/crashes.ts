import { pause } from "../../shared/util/alarm.ts";
import { settleAll } from "../../shared/util/settle.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { messageOf } from "../../shared/util/text.ts";
import { describePasses, section } from "./describe.ts";
import type { Driver } from "./driver.ts";
import { type NamespaceOptions, openNamespace, type Place, type TestNamespace } from "./namespace.ts";
import { breathe, objection, type Patience } from "./settle.ts";
import { differences, type Snapshot, scrub, takeSnapshot } from "./snapshot.ts";
import { isEvent, type Mishap } from "./writes.ts";

/** What happens in each run. Every run has a namespace of its own, so keep any outside state by `ns.name`. */
export interface CrashScenario extends NamespaceOptions, Patience {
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
  mishap: Mishap;
}

interface Run {
  ns: TestNamespace;
  driver: Driver;
  writes: string[];
}

/** A run that is wrong has failed once nothing has changed for this long: Kubernetes' controllers may be behind. */
const STILL_FOR = 5000;
/** A late change by one of those controllers is rightly answered with a write, but not time after time. */
const MAX_NOISY_ROUNDS = 3;
const SHOWN_DIFFERENCES = 20;

const nameOf = ({ write, mishap }: Fault): string =>
  mishap === "crash" ? `a crash before ${write}` : `losing the reply to ${write}`;

export async function checkCrashes(place: Place, scenario: CrashScenario): Promise<CrashReport> {
  const { steps, concurrency = 4 } = scenario;
  if (!Array.isArray(steps) || steps.length === 0)
    throw new SetupError("checkCrashes needs steps: a list of functions");
  if (!(concurrency >= 1)) throw new SetupError("checkCrashes needs a concurrency of 1 or more");

  return withRun(place, scenario, undefined, async (clean) => {
    const writes = [...clean.writes];
    if (writes.length === 0) throw new Error("The clean run wrote nothing, so there is no write to crash at");
    const faults = writes.flatMap((write) => (["crash", "lost reply"] as const).map((mishap) => ({ write, mishap })));
    const fired = new Set<Fault>();
    const failures = new Map<Fault, unknown>();
    async function attempt(fault: Fault): Promise<void> {
      if (failures.size > 0) return;
      await withRun(place, scenario, { ...fault, clean }, async (run) => {
        if (run.writes.includes(fault.write)) fired.add(fault);
      }).catch((error) => failures.set(fault, error));
    }
    await settleAll(faults, attempt, concurrency);

    const first = faults.find((fault) => failures.has(fault));
    if (first) throw failures.get(first);
    const missed = faults.filter((fault) => !fired.has(fault)).map(nameOf);
    if (fired.size === 0)
      throw new Error(section("No fault fired, as no run repeated a write of the clean one", writes));
    if (missed.length > 0)
      process.emitWarning(section(`${missed.length} of ${faults.length} faults did not fire`, missed));
    return { writes, survived: faults.filter((fault) => fired.has(fault)).map(nameOf), missed };
  });
}

/** Plays the scenario in a new namespace and judges its end. The namespace stays until `after` has finished. */
async function withRun<T>(
  place: Place,
  scenario: CrashScenario,
  fault: (Fault & { clean: Run }) | undefined,
  after: (run: Run) => Promise<T>,
): Promise<T> {
  const { ns, driver } = await openNamespace(place, scenario);
  const run: Run = { ns, driver, writes: [] };
  driver.saboteur = (sent) => {
    // Events go out once the controller has finished, and nothing depends on them.
    if (isEvent(sent)) return undefined;
    const stem = `${scrub(sent, ns.name)} #`;
    const write = stem + (run.writes.filter((each) => each.startsWith(stem)).length + 1);
    run.writes.push(write);
    return write === fault?.write ? fault.mishap : undefined;
  };
  try {
    await play(run, scenario, fault?.clean).catch((cause) => {
      const unfired = fault && !run.writes.includes(fault.write);
      const title = !fault
        ? "in the clean run"
        : unfired
          ? `in a run that never came to ${fault.write}`
          : `after ${nameOf(fault)}`;
      throw new Error(`The crash check failed ${title}.\n${messageOf(cause)}`, { cause });
    });
    return await after(run);
  } finally {
    await ns.close();
  }
}

async function play(run: Run, scenario: CrashScenario, clean: Run | undefined): Promise<void> {
  const { ns, driver } = run;
  const { steps, until, timeout } = scenario;
  const fail = (text: string): Error =>
    new Error(
      `${text}\n${describePasses(ns.passes.filter(({ writes, outcome }) => writes.length > 0 || outcome === "crashed"))}`,
    );
  for (const [index, step] of steps.entries()) {
    if (index > 0) await ns.settle({ timeout });
    await step(ns);
  }

  let last: { snapshot: Snapshot; since: number } | undefined;
  for (let looks = 0, noisyRounds = 0; ; ) {
    await ns.settle({ timeout, until: until && (() => until(ns)) });
    const snapshot = await takeSnapshot(driver, scenario.ignore);
    const wrong = await judge(ns, snapshot, scenario, clean);
    if (wrong) {
      if (!last || differences(last.snapshot, snapshot).length > 0) last = { snapshot, since: Date.now() };
      if (Date.now() - last.since > STILL_FOR || looks > 300) throw fail(wrong);
      await breathe(looks++);
      continue;
    }
    ns.clock.advance("1s");
    // A controller may read the real clock instead, and round it to the second.
    if (!clean) await pause(1000 - (Date.now() % 1000));
    const noise = (await driver.round()).flatMap(({ writes }) => writes);
    if (noise.length === 0) return;
    if (++noisyRounds >= MAX_NOISY_ROUNDS)
      throw fail(section("It never goes silent. A second later, another pass writes", noise));
  }
}

async function judge(
  ns: TestNamespace,
  snapshot: Snapshot,
  scenario: CrashScenario,
  clean?: Run,
): Promise<string | undefined> {
  const { invariant, ignore } = scenario;
  if (invariant) {
    const why = await objection(async () => (await invariant(ns)) !== false);
    return why === undefined ? undefined : `The invariant does not hold: ${why}`;
  }
  // The clean run is read afresh, as the garbage collector may not have finished there when it settled.
  const lines = clean ? differences(await takeSnapshot(clean.driver, ignore), snapshot) : [];
  if (lines.length === 0) return undefined;
  const more = lines.length > SHOWN_DIFFERENCES ? [`and ${lines.length - SHOWN_DIFFERENCES} more`] : [];
  return section("It settled on other objects", [...lines.slice(0, SHOWN_DIFFERENCES), ...more]);
}
