import { type Change, findTrue, TROUBLE, timestamp, withCondition, without } from "./conditions.ts";
import type { History } from "./history.ts";
import type { Replica } from "./job.ts";
import {
  countReplicas,
  hasEnded,
  isLeaving,
  observe,
  type Pod,
  remember,
  type Seen,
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
  ended: Seen[];
  create: { pods: Replica[]; services: Replica[] };
  remove: { pods: Pod[]; services: Service[] };
  /** Whether the job should have its autoscaler. Unset, it is left as it is. */
  autoscale?: boolean;
  deleteJob?: boolean;
  requeueAt?: Date | undefined;
}

const NOTHING = { pods: [], services: [] };
/** A longer wait than this is no valid `Date`. */
const END_OF_TIME = Date.UTC(9999, 0);

function after(time: string | undefined, seconds: number | undefined): Date | undefined {
  if (time === undefined || seconds === undefined) return undefined;
  return new Date(Math.min(Date.parse(time) + seconds * 1000, END_OF_TIME));
}

/** Turns what a pass read into what it does. */
export function decide(world: World): Plan {
  const ending = findTrue(world.status.conditions, "Failed", "Succeeded");
  if (ending) return afterwards(world, ending);

  const { job, now } = world;
  const replicas = observe(world);
  const history = remember(world, replicas);
  const startTime = startTimeOf(world);
  const deadline = after(startTime, job.runPolicy.activeDeadlineSeconds);
  const verdict = judge({ job, replicas, history, pastDeadline: deadline !== undefined && now >= deadline });
  const { conditions, changes } = conditionsFor(world, verdict);
  const status = { startTime, conditions, replicaStatuses: countReplicas(job, replicas) };
  const ended = replicas.filter(({ justEnded }) => justEnded);
  const plan = { rule: verdict?.name ?? "wait", status, changes, history, ended, create: NOTHING, remove: NOTHING };

  if (verdict?.state === "Succeeded" || verdict?.state === "Failed") {
    const replicaStatuses = verdict.state === "Succeeded" ? folded(status.replicaStatuses) : status.replicaStatuses;
    const final = { ...status, replicaStatuses, completionTime: timestamp(now) };
    // Pods are the evidence, so they go only in a later pass, which has read the ending from the status.
    const { remove, deleteJob, requeueAt } = decide({ ...world, status: final });
    const due = deleteJob || remove.pods.length + remove.services.length > 0;
    return { ...plan, status: final, history: world.history, requeueAt: due ? now : requeueAt };
  }
  if (verdict?.state === "Suspended") {
    return {
      ...plan,
      status: { ...status, replicaStatuses: countReplicas(job, []) },
      // The replicas train together, so all of them start again.
      history: { ...world.history, succeeded: [] },
      remove: { pods: staying(world.pods), services: staying(world.services) },
      autoscale: false,
    };
  }
  return { ...plan, ...converge(world, replicas), autoscale: true, requeueAt: deadline };
}

interface Verdict {
  name: string;
  state: State;
  message: string;
}

function judge(facts: Facts): Verdict | undefined {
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
  verdict?: Verdict,
): { conditions: JobCondition[]; changes: Change[] } {
  const earlier = without(status.conditions ?? [], TROUBLE);
  const change = (type: string, message: string): Change => ({
    type,
    status: "True",
    reason: job.kind + type,
    message,
  });
  const wanted = [change("Created", "the job has been accepted")];
  if (findTrue(earlier, "Suspended") && verdict?.state !== "Suspended") {
    wanted.push({ ...change("Resumed", "the job is no longer suspended"), type: "Suspended", status: "False" });
  }
  if (verdict) wanted.push(change(verdict.state, verdict.message));
  const changes = wanted.filter(
    ({ type, status }) => !earlier.some((condition) => condition.type === type && condition.status === status),
  );
  return { conditions: changes.reduce((list, each) => withCondition(list, each, now), earlier), changes };
}

function staying<T extends Pod | Service>(children: T[]): T[] {
  return children.filter((child) => !isLeaving(child));
}

/** A pod that is to run again is only deleted here. Its going wakes the job, and it is then missing. */
function converge({ pods, services }: World, replicas: Seen[]): Pick<Plan, "create" | "remove"> {
  const states = new Map(replicas.map(({ name, state }) => [name, state]));
  const served = new Set(services.map(({ metadata }) => metadata.name));
  return {
    create: {
      pods: replicas.filter(({ state }) => state === "missing"),
      services: replicas.filter(({ name }) => !served.has(name)),
    },
    remove: {
      pods: staying(pods).filter(({ metadata: { name } }) => !states.has(name) || states.get(name) === "retryable"),
      services: staying(services).filter(({ metadata }) => !states.has(metadata.name)),
    },
  };
}

/** Once the job has succeeded, replicas that still run, such as parameter servers, have done their part. */
function folded(counts: ReplicaStatuses): ReplicaStatuses {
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
function afterwards(world: World, ending: JobCondition): Plan {
  const { job, status, history, now } = world;
  const { cleanPodPolicy, ttlSecondsAfterFinished } = job.runPolicy;
  const all = cleanPodPolicy === "All";
  const pods = staying(world.pods).filter((pod) => all || (cleanPodPolicy === "Running" && !hasEnded(pod)));
  const names = new Set(pods.map(({ metadata }) => metadata.name));
  const services = staying(world.services).filter(({ metadata }) => all || names.has(metadata.name));

  const { startTime, replicaStatuses: counts = {} } = status;
  const left = { ...world, pods: world.pods.filter(({ metadata }) => !names.has(metadata.name)) };
  const replicaStatuses = ending.type === "Succeeded" ? folded(counts) : stillActive(left, counts);
  const completionTime = status.completionTime ?? ending.lastTransitionTime ?? timestamp(now);
  const expiry = after(completionTime, ttlSecondsAfterFinished);
  const expired = expiry !== undefined && now >= expiry;
  return {
    rule: expired ? "expired" : "finished",
    status: { startTime, completionTime, replicaStatuses, conditions: without(status.conditions ?? [], TROUBLE) },
    changes: [],
    history,
    ended: [],
    create: NOTHING,
    remove: expired ? NOTHING : { pods, services },
    deleteJob: expired,
    requeueAt: expired ? undefined : expiry,
  };
}
