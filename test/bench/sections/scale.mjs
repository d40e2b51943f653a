import { COLUMNS, timeBacklog } from "../backlog.mjs";
import { column, figure } from "../print.mjs";
import { SMALL } from "../replica-sets.mjs";

const { time, rate, cpu, serverCpu, memory, startUp } = COLUMNS;
const EDITS = [column("worst live edit", "liveEditMs", "ms"), column("its share", "liveEditPercent", "%")];

/** Starts `run.mjs` on ReplicaSets that all need a write. */
async function startUpOn(lab, name, { env, ...backlog }) {
  const { run } = await lab.build("replica-sets");
  const round = lab.replicaSets.nextNumber();
  const start = () => lab.programs.host(name, run, { ...env, BENCH_ROUND: round });
  return timeBacklog(lab, { ...backlog, round, start });
}

/** The large backlog. Its last key is edited at the first status, and its last but one halfway through. */
async function withLiveEdits(lab, name, env) {
  const count = lab.sizes.large;
  async function during({ reach, timeEdit }) {
    const editAt = (written, index) => reach(written).then(() => timeEdit(index));
    const [earlyEditMs, halfwayEditMs] = await Promise.all([editAt(1, count - 1), editAt(count / 2, count - 2)]);
    return { earlyEditMs, halfwayEditMs, liveEditMs: Math.max(earlyEditMs, halfwayEditMs) };
  }
  const sample = await startUpOn(lab, name, { count, env, during });
  return { ...sample, liveEditPercent: (100 * sample.liveEditMs) / (1000 * sample.seconds) };
}

/** How time and memory grow with the objects, and whether a change has to wait for them. */
export const scale = {
  rounds: 3,
  title: ({ small, large }) => `Start-up on ${figure(small)} and on ${figure(large)} ReplicaSets, in memory`,
  columns: [time, rate, cpu, serverCpu, memory, startUp, ...EDITS],

  async prepare(lab) {
    await lab.replicaSets.growTo(lab.sizes.large);
    const small = { count: lab.sizes.small, namespace: SMALL, env: { LATCH_NAMESPACES: SMALL } };
    return { small: () => startUpOn(lab, "small", small), large: () => withLiveEdits(lab, "large") };
  },
};

/** The large backlog through SQS. Every request counts, from the start until the objects have been checked. */
export const sqs = {
  rounds: 3,
  title: ({ large }) => `Start-up on ${figure(large)} ReplicaSets, on emulated SQS`,
  columns: [time, rate, cpu, memory, ...EDITS, column("SQS requests a key", "sqsRequestsPerKey")],

  async prepare(lab) {
    await lab.replicaSets.growTo(lab.sizes.large);
    return {
      async large() {
        const sample = await withLiveEdits(lab, "sqs", await lab.freshQueues());
        const requests = await lab.sqsRequests();
        const total = Object.values(requests).reduce((sum, each) => sum + each, 0);
        if (total === 0) throw new Error("The emulator counted no request");
        const { SendMessageBatch: sends = 0, ReceiveMessage: receives = 0, DeleteMessageBatch: deletes = 0 } = requests;
        return { ...sample, sqsRequestsPerKey: total / sample.keys, sends, receives, deletes };
      },
    };
  },
};
