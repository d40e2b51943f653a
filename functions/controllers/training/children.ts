import type { InputOf, kinds } from "kubelatch";
import { fromTemplate } from "../common/metadata.ts";
import { type Job, leaderOf, type Port, type Replica } from "./job.ts";
import type { Container } from "./spec.ts";

const PREFIX = "training.kubeflow.org";
export const JOB_NAME_LABEL = `${PREFIX}/job-name`;

function typeLabels({ kind, name }: Job, type: string): Record<string, string> {
  return {
    [JOB_NAME_LABEL]: name,
    [`${PREFIX}/operator-name`]: `${kind.toLowerCase()}-controller`,
    [`${PREFIX}/replica-type`]: type.toLowerCase(),
  };
}

function replicaLabels(job: Job, { type, index }: Replica): Record<string, string> {
  return { ...typeLabels(job, type), [`${PREFIX}/replica-index`]: String(index) };
}

/** Selects the pods of one replica type. */
export function selectorOf(job: Job, type: string): string {
  return Object.entries(typeLabels(job, type))
    .map((label) => label.join("="))
    .join(",");
}

/** Appends the variables that have a value. Of two with one name the last counts, and an apply takes only one. */
export function withEnv(container: Container, variables: Record<string, string | number | undefined>): Container {
  const added = Object.entries(variables).flatMap(([name, value]) =>
    value === undefined ? [] : { name, value: String(value) },
  );
  const all = [...(container.env ?? []), ...added];
  const env = [...new Map(all.map((variable) => [variable.name, variable])).values()];
  return { ...container, env: env.length > 0 ? env : undefined };
}

/** A number can be listed only once, so a port that already has it stands in for the default. */
function withPort(container: Container, port: Port): Container {
  const { ports = [] } = container;
  if (ports.some(({ name }) => name === port.name)) return container;
  const same = ports.find(
    ({ containerPort, protocol = "TCP" }) => containerPort === port.containerPort && protocol === "TCP",
  );
  if (!same) return { ...container, ports: [...ports, port] };
  return {
    ...container,
    ports: ports.map((each) => (each === same ? { ...each, name: each.name || port.name } : each)),
  };
}

function containersOf(job: Job, { spec }: Replica): Container[] {
  return spec.template.spec.containers.map((each) => (each.name === job.container ? withPort(each, job.port) : each));
}

export function podFor(job: Job, replica: Replica): InputOf<typeof kinds.Pod> {
  const { template, restartPolicy } = replica.spec;
  const leads = replica.type === leaderOf(job) && (replica.type !== "Worker" || replica.index === 0);
  const role: Record<string, string> = leads ? { [`${PREFIX}/job-role`]: "master" } : {};
  const labels = { ...template.metadata?.labels, ...replicaLabels(job, replica), ...role };
  const spec = {
    ...template.spec,
    containers: containersOf(job, replica),
    restartPolicy: restartPolicy === "ExitCode" ? "Never" : restartPolicy,
  };
  const metadata = { ...fromTemplate(template.metadata), name: replica.name, labels };
  return { metadata, spec: job.connect(spec, replica) };
}

export function serviceFor(job: Job, replica: Replica): InputOf<typeof kinds.Service> {
  const labels = replicaLabels(job, replica);
  const listed = containersOf(job, replica).find(({ name }) => name === job.container)?.ports ?? [];
  // A Service with several ports must name them all.
  const ports = listed.map(({ name, containerPort: port, protocol = "TCP" }) => ({
    name: name || `${protocol.toLowerCase()}-${port}`,
    port,
    protocol,
  }));
  return { metadata: { name: replica.name, labels }, spec: { clusterIP: "None", selector: labels, ports } };
}
