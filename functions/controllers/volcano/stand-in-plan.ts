import { type InputOf, type kinds, type ObjectOf, type StatusOf, TerminalError } from "kubelatch";
import { unsupported } from "../common/unsupported.ts";
import { jobEnded } from "./flow-plan.ts";
import { requireLabel } from "./names.ts";
import type { StandInJob } from "./resources.ts";
import { timestamp, writeDuration } from "./time.ts";

type Job = ObjectOf<typeof StandInJob>;
type Pod = ObjectOf<typeof kinds.Pod>;
type Task = ReturnType<typeof tasksOf>[number];

const TASK_LABEL = "volcano.sh/task-spec";
const INSTEAD = "The stand-in only runs pods to their end: install Volcano for this.";

function tasksOf({ spec }: Job): (Job["spec"]["tasks"][number] & { name: string; minAvailable: number })[] {
  return spec.tasks.map((task, index) => ({
    ...task,
    name: task.name || `default${index}`,
    minAvailable: task.minAvailable ?? task.replicas,
  }));
}

const sum = (tasks: Task[], field: "replicas" | "minAvailable"): number =>
  tasks.reduce((total, task) => total + task[field], 0);

/** Throws for a Job that the stand-in cannot run. Otherwise gives the fields in its schema that have no effect. */
export function checkJob(job: Job): string[] {
  const { spec } = job;
  const tasks = tasksOf(job);
  const invalid = (message: string): Error => new TerminalError("InvalidSpec", message);
  requireLabel("metadata.name", job.metadata.name);
  if (spec.volumes.length > 0) throw unsupported("spec.volumes", INSTEAD);
  for (const [index, { name, replicas, minAvailable, dependsOn }] of tasks.entries()) {
    const at = `spec.tasks[${index}]`;
    if (dependsOn?.name?.length) throw unsupported(`${at}.dependsOn`, INSTEAD);
    if (tasks.findIndex((task) => task.name === name) < index) throw invalid(`${at}.name: "${name}" is listed twice`);
    if (minAvailable > replicas) throw invalid(`${at}.minAvailable: must be at most its ${replicas} replicas`);
  }
  const total = sum(tasks, "replicas");
  for (const field of ["minAvailable", "minSuccess"] as const) {
    if ((spec[field] ?? 0) > total) throw invalid(`spec.${field}: must be at most the ${total} replicas of all tasks`);
  }

  const withPolicies = [spec, ...tasks]
    .map(({ policies }, index) => ({ policies, at: index ? `spec.tasks[${index - 1}].policies` : "spec.policies" }))
    .filter(({ policies }) => policies.length > 0);
  for (const { policies, at } of withPolicies) {
    // Without a restart, a Job still ends by its pods. Without any other action, it may end wrongly or never.
    const index = policies.findIndex(({ action }) => !action.startsWith("Restart"));
    if (index >= 0) throw unsupported(`${at}[${index}].action ${JSON.stringify(policies[index]?.action)}`, INSTEAD);
  }
  // The CRD fills in these two on every Job.
  const chosen = [spec.queue !== "default" && "spec.queue", spec.maxRetry !== 3 && "spec.maxRetry"];
  return [...withPolicies.map(({ at }) => at), ...chosen.filter((field) => field !== false)];
}

/** Every pod of a Job. */
export function podsOf(job: Job): InputOf<typeof kinds.Pod>[] {
  return tasksOf(job).flatMap(({ name, replicas, template }) =>
    Array.from({ length: replicas }, (_, index) => ({
      metadata: {
        name: `${job.metadata.name}-${name}-${index}`,
        annotations: template.metadata?.annotations,
        labels: {
          ...template.metadata?.labels,
          "volcano.sh/job-name": job.metadata.name,
          "volcano.sh/task-index": String(index),
          [TASK_LABEL]: name,
        },
      },
      spec: template.spec,
    })),
  );
}

/** The status that a Job has with these pods. */
export function standInStatus(job: Job, all: readonly Pod[], now: Date): StatusOf<typeof StandInJob> {
  const tasks = tasksOf(job);
  const { state: earlier, runningDuration } = job.status ?? {};
  // A pod that is deleted fails as it goes, and is replaced.
  const pods = all.filter(({ metadata, status }) => !metadata.deletionTimestamp || status?.phase === "Succeeded");
  const count = (phase: string, task?: Task): number =>
    pods.filter(
      ({ metadata, status }) =>
        (status?.phase ?? "Pending") === phase && (!task || metadata.labels?.[TASK_LABEL] === task.name),
    ).length;
  const [running, succeeded, failed] = [count("Running"), count("Succeeded"), count("Failed")];
  const minAvailable = job.spec.minAvailable || sum(tasks, "minAvailable");

  function nextPhase(): string {
    const { minSuccess } = job.spec;
    if (earlier?.phase && jobEnded(earlier.phase)) return earlier.phase;
    if (minSuccess !== undefined && succeeded >= minSuccess) return "Completed";
    if (succeeded + failed < sum(tasks, "replicas")) {
      return earlier?.phase === "Running" || running + succeeded + failed >= minAvailable ? "Running" : "Pending";
    }
    // A Job that asks for fewer pods than its tasks do between them has waived their minimums.
    const waived = minAvailable < sum(tasks, "minAvailable");
    const tasksMet = waived || tasks.every((task) => count("Succeeded", task) >= task.minAvailable);
    return minSuccess === undefined && succeeded >= minAvailable && tasksMet ? "Completed" : "Failed";
  }

  const phase = nextPhase();
  const byTask = tasks.flatMap((task) => {
    const counts = ["Pending", "Running", "Succeeded", "Failed", "Unknown"].map((each) => [each, count(each, task)]);
    const present = counts.filter(([, pods]) => pods !== 0);
    return present.length > 0 ? [[task.name, { phase: Object.fromEntries(present) }]] : [];
  });
  const elapsed = writeDuration(now.getTime() - Date.parse(job.metadata.creationTimestamp));
  return {
    state: { phase, lastTransitionTime: (phase === earlier?.phase && earlier.lastTransitionTime) || timestamp(now) },
    minAvailable,
    pending: count("Pending"),
    running,
    succeeded,
    failed,
    unknown: count("Unknown"),
    taskStatusCount: byTask.length > 0 ? Object.fromEntries(byTask) : undefined,
    runningDuration: jobEnded(phase) ? (runningDuration ?? elapsed) : undefined,
  };
}
