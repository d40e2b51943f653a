import { join } from "node:path";
import { installCrds, readManifests } from "../../../dist/infra/local/apply.js";
import { kinds } from "../../../dist/shared/define/kinds.js";
import { COLUMNS } from "../backlog.mjs";
import { observe } from "../observer.mjs";
import { column, figure } from "../print.mjs";
import { peakMiB } from "../proc.mjs";
import { createNamespace, inParallel } from "../replica-sets.mjs";

const JobSet = {
  group: "jobset.x-k8s.io",
  version: "v1alpha2",
  kind: "JobSet",
  plural: "jobsets",
  scope: "Namespaced",
};
const pod = { spec: { containers: [{ name: "main", image: "example.com/main:1" }] } };
const spec = {
  replicatedJobs: [{ name: "main", template: { spec: { parallelism: 1, completions: 1, template: pod } } }],
};

/** New JobSets of one Job each, in a new namespace. No Job controller runs, so nothing follows the Jobs' creation. */
export const jobsets = {
  rounds: 3,
  title: (sizes) => `${figure(sizes.fewJobSets)} and ${figure(sizes.manyJobSets)} JobSets in one namespace`,
  columns: [column("until each has its Job and status", "seconds", "s"), COLUMNS.memory, COLUMNS.startUp],

  async prepare(lab) {
    const { api, programs, sizes } = lab;
    const { run } = await lab.build("jobsets");
    await installCrds(api, await readManifests(join(import.meta.dirname, "../../../functions/crds/jobset.yaml")));
    let serial = 0;

    async function measure(count) {
      const namespace = `jobsets-${++serial}`;
      await createNamespace(api, namespace);
      await inParallel(count, (index) => {
        const metadata = { namespace, name: `set-${index}` };
        return api.apply(JobSet, metadata, { metadata, spec }, "author");
      });
      const observers = await Promise.all([JobSet, kinds.Job].map((kind) => observe(lab, kind, { namespace })));
      const program = programs.host("jobsets", run, { LATCH_NAMESPACES: namespace });
      await Promise.all(observers.map(({ reach }) => reach(count)));
      for (const { close } of observers) close();
      const fault = await faultIn(api, namespace, count);
      if (fault) throw programs.error(`kubelatch finished wrongly: ${fault}`);
      const [statuses, jobs] = observers.map(({ span }) => span());
      return {
        keys: count,
        seconds: (Math.max(statuses.last, jobs.last) - Math.min(statuses.first, jobs.first)) / 1000,
        firstStatusMs: statuses.first - program.startedAt,
        peakMiB: peakMiB(program.pid),
      };
    }
    return { small: () => measure(sizes.fewJobSets), large: () => measure(sizes.manyJobSets) };
  },
};

async function faultIn(api, namespace, count) {
  const sets = await api.list(JobSet, { namespace });
  const jobs = await api.list(kinds.Job, { namespace, metadataOnly: true });
  if (sets.length !== count || jobs.length !== count) return `there are ${sets.length} JobSets and ${jobs.length} Jobs`;
  const owners = new Set(jobs.map(({ metadata }) => metadata.ownerReferences?.[0].uid));
  for (const { metadata, status } of sets) {
    if (!owners.has(metadata.uid)) return `${metadata.name} has no Job`;
    const troubled = status?.conditions?.some((condition) => condition.status === "True");
    if (troubled || status?.replicatedJobsStatus?.[0]?.name !== "main") {
      return `${metadata.name} has the status ${JSON.stringify(status)}`;
    }
  }
}
