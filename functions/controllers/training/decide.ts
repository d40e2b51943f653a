import { type Change, FAILURE_CONDITIONS, findTrue, timestamp, withCondition, without } from "./conditions.ts";
import type { History } from "./history.ts";
import type { Replica } from "./job.ts";
import {
  countReplicas,
  hasEnded,
  isTerminating,
  type ObservedReplica,
  observe,
  type Pod,
  remember,
  type Service,
  type World,
} from "./observe.ts";
import { type Facts, RULES, type State } from "./rules.ts";
import type { JobCondition, JobStatus, ReplicaStatuses } from "./spec.ts";

/** What a pass is to do. */
export interface Plan {
  /** The row of the state table. */
  rule: string;
  status: JobStatus;
  /** The conditions that this pass changes. */
  changes: Change[];
  history: History;
  /** The replicas that have ended since the last pass. */
  ended: ObservedReplica[];
  create: { pods: Replica[]; services: Replica[] };
  remove: { pods: Pod[]; services: Service[] };
  /** Whether the job should have its autoscaler. Unset, it is left as it is. */
  autoscale?: boolean;
  deleteJob?: boolean;
  requeueAt?: Date | undefined;
}

const NOTHING = { pods: [], services: [] };
/** A longer wait than this is no valid `Date`. */
const LATEST_DATE = Date.UTC(9999, 0);

function after(time: string | undefined, seconds: number | undefined): Date | undefined {
  if (time === undefined || seconds === undefined) return undefined;
  return new Date(Math.min(Date.parse(time) + seconds * 1000, LATEST_DATE));
}

/** Turns what a pass read into what it does. */
export function decide(world: World): Plan {
  const ending = findTrue(world.status.conditions, "Failed", "Succeeded");
  if (ending) return planFinished(world, ending);

  const { job, now } = world;
  const replicas = observe(world);
  const history = remember(world, replicas);
  const startTime = startTimeOf(world);
  const deadline = after(startTime, job.runPolicy.activeDeadlineSeconds);
  const matched = firstMatchingRule({
    job,
    replicas,
    history,
    pastDeadline: deadline !== undefined && now >= deadline,
  });
  const { conditions, changes } = conditionsFor(world, matched);
  const status = { startTime, conditions, replicaStatuses: countReplicas(job, replicas) };
  const ended = replicas.filter(({ justEnded }) => justEnded);
  const plan = { rule: matched?.name ?? "wait", status, changes, history, ended, create: NOTHING, remove: NOTHING };

  if (matched?.state === "Succeeded" || matched?.state === "Failed") {
    const replicaStatuses =
      matched.state === "Succeeded" ? countActiveAsSucceeded(status.replicaStatuses) : status.replicaStatuses;
    const final = { ...status, replicaStatuses, completionTime: timestamp(now) };
    // The result is worked out from the pods, so only a later pass that reads it from the status deletes them.
    const { remove, deleteJob, requeueAt } = decide({ ...world, status: final });
    const due = deleteJob || remove.pods.length + remove.services.length > 0;
    return { ...plan, status: final, history: world.history, requeueAt: due ? now : requeueAt };
  }
  if (matched?.state === "Suspended") {
    return {
      ...plan,
      status: { ...status, replicaStatuses: countReplicas(job, []) },
      // The replicas train together, so all of them start again.
      history: { ...world.history, succeeded: [] },
      remove: { pods: notTerminating(world.pods), services: notTerminating(world.services) },
      autoscale: false,
    };
  }
  return { ...plan, ...converge(world, replicas), autoscale: true, requeueAt: deadline };
}

interface MatchedRule {
  name: string;
  state: State;
  message: string;
}

function firstMatchingRule(facts: Facts): MatchedRule | undefined {
  for (const { name, state, why } of RULES) {
    const message = why(facts);
    if (message) return { name, state, message };
  }
  return undefined;
}

/** The clock starts with the first pass that is not suspended, and again after each suspension. */
function startTimeOf({ job, status: { startTime, conditions }, now }: World): string | undefined {
  if (job.runPolicy.suspend) return startTime;
  const suspendedAt = findTrue(conditions, "Suspended")?.lastTransitionTime;
  return !startTime || (suspendedAt && startTime <= suspendedAt) ? timestamp(now) : startTime;
}

function conditionsFor(
  { job, status, now }: World,
  matched?: MatchedRule,
): { conditions: JobCondition[]; changes: Change[] } {
  const earlier = without(status.conditions ?? [], FAILURE_CONDITIONS);
  const change = (type: string, message: string): Change => ({
    type,
    status: "True",
    reason: job.kind + type,
    message,
  });
  const wanted = [change("Created", "the job has been accepted")];
  if (findTrue(earlier, "Suspended") && matched?.state !== "Suspended") {
    wanted.push({ ...change("Resumed", "the job is no longer suspended"), type: "Suspended", status: "False" });
  }
  if (matched) wanted.push(change(matched.state, matched.message));
  const changes = wanted.filter(
    ({ type, status }) => !earlier.some((condition) => condition.type === type && condition.status === status),
  );
  return { conditions: changes.reduce((list, each) => withCondition(list, each, now), earlier), changes };
}

function notTerminating<T extends Pod | Service>(children: T[]): T[] {
  return children.filter((child) => !isTerminating(child));
}

/** A pod that is to run again is only deleted here. Its deletion wakes the job, and that pass creates it again. */
function converge({ pods, services }: World, replicas: ObservedReplica[]): Pick<Plan, "create" | "remove"> {
  const states = new Map(replicas.map(({ name, state }) => [name, state]));
  const served = new Set(services.map(({ metadata }) => metadata.name));
  return {
    create: {
      pods: replicas.filter(({ state }) => state === "missing"),
      services: replicas.filter(({ name }) => !served.has(name)),
    },
    remove: {
      pods: notTerminating(pods).filter(
        ({ metadata: { name } }) => !states.has(name) || states.get(name) === "retryable",
      ),
      services: notTerminating(services).filter(({ metadata }) => !states.has(metadata.name)),
    },
  };
}

/** Once the job has succeeded, replicas that still run, such as parameter servers, count as succeeded too. */
function countActiveAsSucceeded(counts: ReplicaStatuses): ReplicaStatuses {
  const entries = Object.entries(counts).map(([type, { active = 0, succeeded = 0, ...rest }]) => [
    type,
    { ...rest, succeeded: active + succeeded || undefined },
  ]);
  return Object.fromEntries(entries);
}

/** A failed job's other pods may run on, so `active` is the one count that still moves. */
function stillActive(world: World, counts: ReplicaStatuses): ReplicaStatuses {
  const live = countReplicas(world.job, observe(world));
  return Object.fromEntries(
    Object.entries(counts).map(([type, each]) => [type, { ...each, active: live[type]?.active }]),
  );
}

/** A finished job creates nothing, whatever becomes of its pods or its spec. */
function planFinished(world: World, ending: JobCondition): Plan {
  const { job, status, history, now } = world;
  const { cleanPodPolicy, ttlSecondsAfterFinished } = job.runPolicy;
  const all = cleanPodPolicy === "All";
  const pods = notTerminating(world.pods).filter((pod) => all || (cleanPodPolicy === "Running" && !hasEnded(pod)));
  const names = new Set(pods.map(({ metadata }) => metadata.name));
  const services = notTerminating(world.services).filter(({ metadata }) => all || names.has(metadata.name));

  const { startTime, replicaStatuses: counts = {} } = status;
  const left = { ...world, pods: world.pods.filter(({ metadata }) => !names.has(metadata.name)) };
  const replicaStatuses = ending.type === "Succeeded" ? countActiveAsSucceeded(counts) : stillActive(left, counts);
  const completionTime = status.completionTime ?? ending.lastTransitionTime ?? timestamp(now);
  const expiry = after(completionTime, ttlSecondsAfterFinished);
  const expired = expiry !== undefined && now >= expiry;
  return {
    rule: expired ? "expired" : "finished",
    status: {
      startTime,
      completionTime,
      replicaStatuses,
      conditions: without(status.conditions ?? [], FAILURE_CONDITIONS),
    },
    changes: [],
    history,
    ended: [],
    create: NOTHING,
    remove: expired ? NOTHING : { pods, services },
    deleteJob: expired,
    requeueAt: expired ? undefined : expiry,
  };
}
