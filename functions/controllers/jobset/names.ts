import type { JobSetObject } from "./resource.ts";
import { DNS_1035, DNS_1035_RULE, type ReplicatedJob } from "./spec.ts";

/** The prefix of the labels and annotations on Jobs and pods. */
export const PREFIX = "jobset.sigs.k8s.io/";

export const jobName = (jobset: JobSetObject, job: string, index: number): string =>
  `${jobset.metadata.name}-${job}-${index}`;

export const subdomainOf = ({ metadata, spec }: JobSetObject): string => spec.network.subdomain ?? metadata.name;

export const claimName = (jobset: JobSetObject, template: string): string => `${template}-${jobset.metadata.name}`;

/** The address of the coordinator's pod, if there is one. */
export function coordinatorOf(jobset: JobSetObject): string | undefined {
  if (!jobset.spec.coordinator) return undefined;
  const { replicatedJob, jobIndex, podIndex } = jobset.spec.coordinator;
  return `${jobName(jobset, replicatedJob, jobIndex)}-${podIndex}.${subdomainOf(jobset)}`;
}

/** Why some name that derives from the JobSet's would be illegal, if one would. */
export function faultInNames(jobset: JobSetObject): string | undefined {
  const { metadata, spec } = jobset;
  if (!DNS_1035.test(metadata.name)) return `metadata.name: must be ${DNS_1035_RULE}, as Jobs are named after it`;
  const derived = [
    ...spec.replicatedJobs.map((job, index) => [`spec.replicatedJobs[${index}].name`, longestName(jobset, job)]),
    ["spec.coordinator", coordinatorOf(jobset)],
    ...spec.volumeClaimPolicies.flatMap(({ templates }, policy) =>
      templates.map((template, index) => [
        `spec.volumeClaimPolicies[${policy}].templates[${index}].metadata.name`,
        claimName(jobset, template.metadata.name),
      ]),
    ),
  ];
  const [field, name] = derived.find(([, each = ""]) => each.length > 63) ?? [];
  return name && `${field}: "${name}" would be over 63 characters. Shorten this, or the JobSet's name`;
}

/** The name of the last Job, or of its last pod or that pod's host. */
function longestName(jobset: JobSetObject, { name, replicas, template }: ReplicatedJob): string {
  const { completionMode, completions } = template.spec;
  const job = jobName(jobset, name, Math.max(replicas - 1, 0));
  if (completionMode !== "Indexed") return job;
  return completions === undefined ? `${job}-0` : `${job}-${Math.max(completions - 1, 0)}-xxxxx`;
}
