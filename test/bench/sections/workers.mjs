import { COLUMNS, timeBacklog } from "../backlog.mjs";
import { figure } from "../print.mjs";
import { SMALL } from "../replica-sets.mjs";

const CALL_MS = 200;

/** Whether more workers give more keys a second when passes wait on something else. */
export const workers = {
  rounds: 3,
  title: ({ small }) => `${figure(small)} passes that wait ${CALL_MS} ms, by the number of workers, on emulated SQS`,
  columns: [COLUMNS.rate],

  async prepare(lab) {
    const { programs, replicaSets } = lab;
    const count = lab.sizes.small;
    const { watch, work } = await lab.build("replica-sets");
    await replicaSets.growTo(count);

    async function measure(size) {
      const round = replicaSets.nextNumber();
      const env = { ...(await lab.freshQueues()), LATCH_NAMESPACES: SMALL, BENCH_ROUND: round, BENCH_CALL_MS: CALL_MS };
      const fleet = Array.from({ length: size }, () => programs.host("worker", work, env));
      await programs.until(
        () => fleet.every(({ output }) => output().includes('"listening"')),
        () => "the workers' start",
      );
      const start = () => programs.host("watcher", watch, env);
      const { seconds } = await timeBacklog(lab, { count, namespace: SMALL, round, start });
      // The first status follows the first calls. Leaving those out would flatter the larger fleet.
      return { keys: count, keysPerSecond: count / (seconds + CALL_MS / 1000) };
    }
    return { one: () => measure(1), four: () => measure(4) };
  },
};
