import type { AddressInfo } from "node:net";
import { CreateQueueCommand, DeleteQueueCommand, SQSClient } from "@aws-sdk/client-sqs";

/** Settings that point a host, and the AWS SDK in it, at a pair of emulated queues. */
export type QueueEnv = Record<"LATCH_QUEUE_URL" | "LATCH_TIMER_QUEUE_URL" | `AWS_${string}`, string>;

export interface LocalSqs {
  endpoint: string;
  client: SQSClient;
  /** Makes a wake-up queue and a timer queue. `visibility` is in seconds. */
  createQueues(name: string, visibility?: number): Promise<QueueEnv>;
  deleteQueues(queues: QueueEnv): Promise<void>;
  stop(): Promise<void>;
}

const REGION = "us-east-1";
const CREDENTIALS = { accessKeyId: "local", secretAccessKey: "local" };

/** Starts an SQS emulator in this process, on a free loopback port. */
export async function startLocalSqs(): Promise<LocalSqs> {
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
  // Its own startFauxqs() would listen on every interface.
  const emulator = (await import("fauxqs")).buildApp({ logger: false });
  await emulator.listen({ host: "127.0.0.1", port: 0 });
  const endpoint = `http://127.0.0.1:${(emulator.server.address() as AddressInfo).port}`;
  const client = new SQSClient({ endpoint, region: REGION, credentials: CREDENTIALS });

  async function create(QueueName: string, Attributes: Record<string, string>): Promise<string> {
    const { QueueUrl = "" } = await client.send(new CreateQueueCommand({ QueueName, Attributes }));
    return QueueUrl;
  }

  return {
    endpoint,
    client,
    async createQueues(name, visibility = 30) {
      const VisibilityTimeout = `${visibility}`;
      return {
        LATCH_QUEUE_URL: await create(`${name}.fifo`, { FifoQueue: "true", VisibilityTimeout }),
        LATCH_TIMER_QUEUE_URL: await create(`${name}-timers`, { VisibilityTimeout }),
        AWS_ENDPOINT_URL_SQS: endpoint,
        AWS_REGION: REGION,
        AWS_ACCESS_KEY_ID: CREDENTIALS.accessKeyId,
        AWS_SECRET_ACCESS_KEY: CREDENTIALS.secretAccessKey,
        AWS_EC2_METADATA_DISABLED: "true",
      };
    },
    async deleteQueues({ LATCH_QUEUE_URL, LATCH_TIMER_QUEUE_URL }) {
      for (const QueueUrl of [LATCH_QUEUE_URL, LATCH_TIMER_QUEUE_URL])
        await client.send(new DeleteQueueCommand({ QueueUrl }));
    },
    async stop() {
      client.destroy();
      emulator.server.closeAllConnections();
      await emulator.close();
    },
  };
}
