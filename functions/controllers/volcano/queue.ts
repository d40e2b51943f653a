import { defineController, type ObjectOf, type StatusOf } from "kubelatch";
import { PodGroup, Queue, VOLCANO_MANAGER } from "./resources.ts";

/** Keeps a Queue's state, and counts its PodGroups by phase. The rest of its status is the scheduler's. */
export const volcanoQueue = defineController({
  name: "volcano-queue",
  for: Queue,
  // A PodGroup that has been deleted or moved no longer says which Queue it was in.
  watches: [{ resource: PodGroup, map: async (_group, ctx) => (await ctx.list(Queue)).map((q) => q.metadata.name) }],
  // The scheduler writes `allocated` all the time, and that changes no count.
  wakeOn: "spec",
  takeOver: [VOLCANO_MANAGER, "queue-controller"],

  async reconcile(queue, ctx) {
    if (queue.spec.parent && queue.spec.parent !== "root") {
      const message = "spec.parent is left to the scheduler: this Queue does not close or open with its parent";
      ctx.event({ type: "Warning", reason: "UnsupportedField", message, once: true });
    }
    return { status: queueStatus(queue, await ctx.list(PodGroup)) };
  },
});

/** The part of a Queue's status that follows from the cluster's PodGroups. */
export function queueStatus(
  { metadata, status }: ObjectOf<typeof Queue>,
  all: readonly ObjectOf<typeof PodGroup>[],
): StatusOf<typeof Queue> {
  const groups = all.filter(({ spec }) => (spec?.queue || "default") === metadata.name);
  const count = (phase: string): number => groups.filter((group) => group.status?.phase === phase).length;
  return {
    state: status?.state === "Closing" && groups.length === 0 ? "Closed" : status?.state || "Open",
    pending: count("Pending"),
    inqueue: count("Inqueue"),
    running: count("Running"),
    completed: count("Completed"),
    unknown: count("Unknown"),
  };
}
