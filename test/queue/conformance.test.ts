import { describe } from "vitest";
import { MemoryQueue } from "../../shared/queue/memory/queue.ts";
import { conformance } from "./queue.case.ts";
import { proxiedSqs } from "./support.ts";

describe.concurrent("in memory", () => conformance(() => new MemoryQueue()));
describe.concurrent("on SQS", () => conformance(async (rig) => (await proxiedSqs(rig)).open()));
