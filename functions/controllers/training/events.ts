import type { Context } from "kubelatch";
import type { Plan } from "./decide.ts";
import type { Job } from "./job.ts";
import { exitCodeOf } from "./observe.ts";

/** The conditions whose change is an event, and of which type. */
const ANNOUNCED: Record<string, "Normal" | "Warning"> = {
  Suspended: "Normal",
  Succeeded: "Normal",
  Failed: "Normal",
  Restarting: "Warning",
};
const SHOWN = 10;

/** Records what a pass has done. Children share one event for each reason, as a job may have thousands. */
export function announce(job: Job, { changes, ended, create, remove }: Plan, ctx: Pick<Context, "event">): void {
  for (const { type, reason, message } of changes) {
    if (ANNOUNCED[type]) ctx.event({ type: ANNOUNCED[type], reason, message });
  }
  const exits = ended.flatMap(({ name, pod }) => {
    const code = exitCodeOf(job, pod);
    return code === undefined ? [] : `${name} with code ${code}`;
  });
  const lists: [reason: string, verb: string, items: string[]][] = [
    ["ExitedWithCode", "exited", exits],
    ["SuccessfulDeleteService", "deleted", remove.services.map(({ metadata }) => metadata.name)],
    ["SuccessfulDeletePod", "deleted", remove.pods.map(({ metadata }) => metadata.name)],
    ["SuccessfulCreateService", "created", create.services.map(({ name }) => name)],
    ["SuccessfulCreatePod", "created", create.pods.map(({ name }) => name)],
  ];
  for (const [reason, verb, items] of lists) {
    const more = items.length > SHOWN ? ` and ${items.length - SHOWN} more` : "";
    if (items.length > 0) ctx.event({ reason, message: `${verb}: ${items.slice(0, SHOWN).join(", ")}${more}` });
  }

  const overruled = create.pods.filter(({ spec }) => spec.template.spec.restartPolicy);
  for (const type of new Set(overruled.map((replica) => replica.type))) {
    const message = `the restartPolicy in ${type}'s template has no effect: set it beside the template`;
    ctx.event({ type: "Warning", reason: "SetPodTemplateRestartPolicy", message, once: true });
  }
}
