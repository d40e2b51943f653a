import { defineController, type Reader } from "kubelatch";
import { labelValue, MAX_LABEL, TEMPLATE_LABEL } from "./names.ts";
import { JobTemplate, VOLCANO_MANAGER, VolcanoJob } from "./resources.ts";

/** Lists on each JobTemplate the Jobs that were made from it and still exist. */
export const jobTemplate = defineController({
  name: "jobtemplate",
  for: JobTemplate,
  watches: [{ resource: VolcanoJob, map: ({ name }, ctx) => templatesOutOfStep(name, ctx) }],
  takeOver: [VOLCANO_MANAGER],

  async reconcile(template, ctx) {
    const label = labelValue(template.metadata);
    const jobs = label.length > MAX_LABEL ? [] : await ctx.list(VolcanoJob, { selector: { [TEMPLATE_LABEL]: label } });
    const names = jobs.map(({ metadata }) => metadata.name).sort();
    const changed = names.join() !== (template.status?.jobDependsOnList ?? []).join();
    // A Job that changes while this pass runs is compared with the old list, and may wake nobody.
    return { status: { jobDependsOnList: names }, requeueAfter: changed ? "1s" : undefined };
  },
});

/** The templates that list this Job and should not, or the other way round. */
async function templatesOutOfStep(job: string, ctx: Reader): Promise<string[]> {
  const label = (await ctx.get(VolcanoJob, job))?.metadata.labels?.[TEMPLATE_LABEL];
  return (await ctx.list(JobTemplate))
    .filter(
      ({ metadata, status }) => (status?.jobDependsOnList ?? []).includes(job) !== (labelValue(metadata) === label),
    )
    .map(({ metadata }) => metadata.name);
}
