import { isConditionTrue, kinds } from "kubelatch";
import { expect, test } from "vitest";
import { JobSet } from "../../functions/controllers/jobset/index.ts";
import { Experiment, Suggestion, Trial } from "../../functions/controllers/katib/index.ts";
import { Site } from "../../functions/controllers/site/site.ts";
import { PyTorchJob, TFJob } from "../../functions/controllers/training/index.ts";
import { JobFlow, JobTemplate, VolcanoJob } from "../../functions/controllers/volcano/resources.ts";
import { readManifests } from "../../infra/local/apply.ts";
import { pathOf } from "../../shared/kube/api.ts";
import app from "../controllers/samples-app.ts";
import { api, testCluster, testNamespace } from "../support/cluster.ts";
import { ROOT } from "../support/process.ts";
import { until } from "../support/rig.ts";
import { installWorkloadCrds } from "../support/workloads.ts";

const PRIMARIES = [Site, JobSet, JobFlow, JobTemplate, VolcanoJob, PyTorchJob, TFJob, Experiment, Suggestion, Trial];
const BUILT_IN = [kinds.ConfigMap, kinds.Service, kinds.Deployment, kinds.Job, kinds.Pod];
const PAUSED = "kubelatch.dev/paused";
const PATIENT = { timeout: "200s" };

/** What a pod is a run of: its Job and index, or else itself. */
function workOf({ metadata: { name, labels = {} } }) {
  const job = labels["batch.kubernetes.io/job-name"];
  return job ? [job, labels["batch.kubernetes.io/job-completion-index"]].filter(Boolean).join("/") : name;
}

/** The work that has finished when the backup is taken. All else is running, or has yet to start. */
const EARLY = /^(shards-prepare-0|shards-work-0|report-fetch|report-chart|tf-cluster-worker-0|tune-.{7}0)/;

/**
 * As a backup tool does it: finished pods and Jobs are left out, and so is what Kubernetes' own controllers make.
 * Nothing that the cluster had assigned is kept, nor any owner reference.
 */
async function backUp(namespace) {
  const saved = [];
  for (const kind of [...PRIMARIES, ...BUILT_IN]) {
    for (const { metadata, status, ...object } of await api.list(kind, { namespace })) {
      const { name, labels, annotations, finalizers } = metadata;
      const isPrimary = PRIMARIES.includes(kind);
      const finished = status?.phase === "Succeeded" || status?.completionTime;
      if (!isPrimary && (finished || !labels?.["kubelatch.dev/controller"])) continue;
      if (kind === kinds.Service && object.spec.clusterIP !== "None") {
        object.spec = { ...object.spec, clusterIP: undefined, clusterIPs: undefined };
      }
      if (kind === kinds.Pod) object.spec.nodeName = undefined;
      if (kind === kinds.Job) {
        object.spec.selector = undefined;
        for (const label of ["controller-uid", "batch.kubernetes.io/controller-uid"]) {
          delete labels[label];
          delete object.spec.template.metadata.labels[label];
        }
      }
      const marked = isPrimary ? { ...annotations, [PAUSED]: "true" } : annotations;
      const copy = { ...object, metadata: { name, labels, annotations: marked, finalizers } };
      saved.push({ kind, object: copy, status: isPrimary ? status : undefined });
    }
  }
  return saved;
}

async function restore(namespace, saved) {
  for (const { kind, object } of saved) await api.create(kind, namespace, object, "backup-tool");
  // The controllers are running, so a saved status may arrive before or after their report of the pause.
  for (const { kind, object, status } of saved.filter(({ status }) => status)) {
    const at = { namespace, name: object.metadata.name };
    const path = pathOf(kind, { ...at, subresource: "status" });
    await until(async () => {
      const body = { ...(await api.get(kind, at)), status };
      await api.transport.request({ method: "PUT", path, query: { fieldManager: "backup-tool" }, body });
    });
  }
  for (const { kind, object } of saved.filter(({ kind }) => PRIMARIES.includes(kind))) {
    await api.patch(kind, { namespace, name: object.metadata.name }, { metadata: { annotations: { [PAUSED]: null } } });
  }
}

test("a namespace with every sample in mid-run is restored, and nothing runs twice or sticks", async () => {
  await installWorkloadCrds("jobset", "volcano", "training", "katib");
  await testCluster.install({ app });
  const before = await testNamespace({ app });
  const finished = new Set();
  await before.simulatePods((pod) => {
    if (!EARLY.test(workOf(pod))) return "running";
    finished.add(workOf(pod));
  });
  const first = await before.run(PATIENT);
  const samples = await readManifests(`${ROOT}/functions/samples`);
  await before.applyManifests(samples.filter(({ kind }) => kind !== "Queue"));

  const reach = (kind, name, status) =>
    until(async () => {
      const object = await before.get(kind, name);
      expect(object.status).toMatchObject(status);
      return object;
    });
  await before.waitFor(Site, "hello", "Ready", PATIENT);
  await reach(JobSet, "shards", { replicatedJobsStatus: [{ succeeded: 1 }, { succeeded: 1, ready: 1 }] });
  await reach(JobFlow, "report", { completedJobs: ["report-chart", "report-fetch"], runningJobs: ["report-count"] });
  await reach(PyTorchJob, "torch-ranks", { replicaStatuses: { Master: { active: 1 }, Worker: { active: 1 } } });
  await reach(TFJob, "tf-cluster", { replicaStatuses: { Worker: { active: 1, succeeded: 1 } } });
  const experiment = await reach(Experiment, "tune", { trialsSucceeded: 1, trialsRunning: 2 });
  const { suggestions } = (await before.get(Suggestion, "tune")).status;
  await first.stop();
  const saved = await backUp(before.name);
  await before.close();

  const after = await testNamespace({ app });
  await after.run(PATIENT);
  await restore(after.name, saved);
  const runs = [];
  await after.simulatePods((pod) => {
    if (!workOf(pod).startsWith("hello-")) runs.push(workOf(pod));
  });
  await after.waitFor(Site, "hello", "Ready", PATIENT);
  await after.waitFor(JobSet, "shards", "Completed", PATIENT);
  await after.waitFor(JobFlow, "report", (flow) => flow.status.state.phase === "Succeed", PATIENT);
  await after.waitFor(PyTorchJob, "torch-ranks", "Succeeded", PATIENT);
  await after.waitFor(TFJob, "tf-cluster", "Succeeded", PATIENT);
  const ended = await after.waitFor(Experiment, "tune", (it) => isConditionTrue(it, "Succeeded"), PATIENT);

  expect(finished.size).toBe(7);
  expect(runs.filter((work) => finished.has(work))).toEqual([]);
  expect(runs).toEqual([...new Set(runs)]);
  expect(runs).toEqual(expect.arrayContaining(["shards-work-1/0", "report-publish-main-0", "tf-cluster-worker-1"]));
  expect(ended.status).toMatchObject({ trials: 4, trialsSucceeded: 4, startTime: experiment.status.startTime });
  expect(ended.status).not.toHaveProperty("runningTrialList");
  expect((await after.get(Suggestion, "tune")).status.suggestions.slice(0, 3)).toEqual(suggestions);
  expect((await after.get(JobFlow, "report")).status).not.toHaveProperty("runningJobs");

  // Every restored child has an owner again, and no Job is still held by its flow's finalizer.
  await until(async () => {
    const children = (await Promise.all([...PRIMARIES, ...BUILT_IN].map((kind) => after.list(kind)))).flat();
    const stuck = children.filter(({ kind, metadata: { labels, ownerReferences, finalizers } }) => {
      return labels?.["kubelatch.dev/controller"] && (!ownerReferences || (kind === "Job" && finalizers));
    });
    expect(stuck.map(({ kind, metadata }) => `${kind} ${metadata.name}`)).toEqual([]);
  });
  expect(after.passes.filter(({ outcome }) => outcome === "retry" || outcome === "stalled")).toEqual([]);
});
