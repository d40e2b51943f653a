import { SendMessageCommand } from "@aws-sdk/client-sqs";
import { openSqsQueue } from "../../shared/queue/sqs/open.ts";
import { startWorker } from "../../shared/worker/worker.ts";
import { unique } from "../support/local-rig.ts";

export const DONE = { type: "done" };

export const wake = (name, more = {}) => ({
  type: "wake",
  controller: "c",
  namespace: "n",
  name,
  cause: "change",
  ...more,
});

/** Wakes each name for a change of its own. */
export const send = (queue, ...names) =>
  queue.add(
    names.map((name) => ({ message: wake(name), id: unique("id") })),
    "change",
  );

/** Starts a worker whose outcomes come from `decide`, and notes each pass as it starts. */
export function work(rig, queue, decide = () => DONE, concurrency = 4) {
  const passes = [];
  async function execute(message, lease) {
    passes.push({ ...message, at: Date.now() });
    return (await decide(message, lease)) ?? DONE;
  }
  const worker = startWorker({ queue, execute, concurrency, log: rig.log });
  rig.defer(() => worker.stop());
  return { ...worker, passes, names: () => passes.map(({ name }) => name) };
}

const actionOf = ({ headers }) => headers["x-amz-target"].split(".")[1];

/** Fresh emulated queues behind a proxy, which every host of the rig then goes through. */
export async function proxiedSqs(rig, visibility) {
  const sqs = await rig.useSqs(visibility);
  const proxy = await rig.proxy({ target: sqs.endpoint });
  rig.env.AWS_ENDPOINT_URL_SQS = proxy.url;
  const urls = { wakeups: rig.env.LATCH_QUEUE_URL, timers: rig.env.LATCH_TIMER_QUEUE_URL };
  const is = (request, action, queue) =>
    actionOf(request) === action && JSON.parse(request.body).QueueUrl === urls[queue];
  const calls = (action, queue) =>
    proxy.requests.filter((each) => is(each, action, queue)).map(({ body }) => JSON.parse(body));
  return {
    proxy,
    urls,
    is,
    calls,
    entries: (action, queue) => calls(action, queue).flatMap(({ Entries }) => Entries),
    open: (app = rig.app, given = urls) => openSqsQueue({ app, ...given, env: rig.env }, rig.log),
    /** Sends a body as another program would. */
    put(queue, MessageBody, MessageGroupId = "elsewhere") {
      const fifo = queue === "wakeups" ? { MessageGroupId, MessageDeduplicationId: unique("id") } : {};
      return sqs.client.send(new SendMessageCommand({ QueueUrl: urls[queue], MessageBody, ...fifo }));
    },
  };
}
