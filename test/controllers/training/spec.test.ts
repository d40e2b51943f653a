import { describe, expect, test } from "vitest";
import { readHistory } from "../../../functions/controllers/training/history.ts";
import { requireLegalNames } from "../../../functions/controllers/training/job.ts";
import { childrenOf, jobOf, parse, tf, torch } from "./support.ts";

const envOf = ({ env = [] }) => Object.fromEntries(env.map(({ name, value }) => [name, value]));
const mainEnv = async (raw, name, domain?) => envOf((await childrenOf(raw, domain))[name].pod.spec.containers[0]);
const tfConfig = async (...args) => JSON.parse((await mainEnv(...args)).TF_CONFIG);
const port = (name, containerPort) => ({ container: { ports: [{ name, containerPort }] } });

describe("PyTorch's variables", () => {
  test.each([
    ["j-master-0", "0"],
    ["j-worker-0", "1"],
    ["j-worker-1", "2"],
  ])("%s finds the master, and has rank %s", async (name, rank) => {
    expect(await mainEnv(torch({ Master: 1, Worker: 2 }), name)).toEqual({
      PYTHONUNBUFFERED: "1",
      PET_NPROC_PER_NODE: "auto",
      PET_NNODES: "3",
      MASTER_ADDR: "j-master-0",
      PET_MASTER_ADDR: "j-master-0",
      MASTER_PORT: "23456",
      PET_MASTER_PORT: "23456",
      WORLD_SIZE: "3",
      RANK: rank,
      PET_NODE_RANK: rank,
    });
  });

  test.each([
    ["4", "12"],
    ["gpu", "3"],
  ])(
    "with nprocPerNode %s the world has %s processes, and the port is the master's own",
    async (nprocPerNode, size) => {
      const job = torch({ Master: port("pytorchjob-port", 9), Worker: 2 }, { nprocPerNode });
      const expected = { PET_NPROC_PER_NODE: nprocPerNode, WORLD_SIZE: size, MASTER_PORT: "9", PET_MASTER_PORT: "9" };
      expect(await mainEnv(job, "j-worker-0")).toMatchObject(expected);
    },
  );

  test("with no master there is no address or rank", async () => {
    const expected = { PYTHONUNBUFFERED: "1", PET_NPROC_PER_NODE: "auto", PET_NNODES: "2" };
    expect(await mainEnv(torch({ Worker: 2 }), "j-worker-1")).toEqual(expected);
  });

  test("an elastic job meets at worker 0 by default", async () => {
    expect(await mainEnv(torch({ Worker: 2 }, { elasticPolicy: {} }), "j-worker-1")).toEqual({
      PYTHONUNBUFFERED: "1",
      PET_NPROC_PER_NODE: "auto",
      PET_NNODES: "2:2",
      PET_RDZV_ENDPOINT: "j-worker-0:23456",
      PET_RDZV_BACKEND: "c10d",
    });
  });

  test("every field of an elastic policy reaches the pod", async () => {
    const rdzvConf = [
      { key: "a", value: "1" },
      { key: "b", value: "2" },
    ];
    const rendezvous = {
      rdzvBackend: "etcd",
      rdzvHost: "etcd",
      rdzvPort: 2379,
      rdzvId: "id",
      rdzvConf,
      standalone: true,
    };
    const elasticPolicy = { minReplicas: 1, maxReplicas: 4, maxRestarts: 0, nProcPerNode: 8, ...rendezvous };
    expect(await mainEnv(torch({ Worker: 2 }, { elasticPolicy }), "j-worker-0")).toEqual({
      PYTHONUNBUFFERED: "1",
      PET_NPROC_PER_NODE: "8",
      PET_NNODES: "1:4",
      PET_RDZV_ENDPOINT: "etcd:2379",
      PET_RDZV_BACKEND: "etcd",
      PET_MAX_RESTARTS: "0",
      PET_RDZV_ID: "id",
      PET_RDZV_CONF: "a=1,b=2",
      PET_STANDALONE: "",
    });
  });

  test.each([{ minReplicas: 3 }, { maxReplicas: 3 }])(
    "one elastic bound stands for both: %j",
    async (elasticPolicy) => {
      const env = await mainEnv(torch({ Worker: port("pytorchjob-port", 9) }, { elasticPolicy }), "j-worker-0");
      expect(env).toMatchObject({ PET_NNODES: "3:3", PET_RDZV_ENDPOINT: "j-worker-0:9" });
    },
  );

  test("every container gets them once, over the template's own", async () => {
    const env = [
      { name: "RANK", value: "7" },
      { name: "MINE", value: "x" },
    ];
    const containers = [
      { name: "side", image: "i" },
      { name: "pytorch", image: "i", env },
    ];
    const { pod } = (await childrenOf(torch({ Master: { pod: { containers } } })))["j-master-0"];
    const [side, main] = pod.spec.containers;
    expect(envOf(main)).toEqual({ ...envOf(side), MINE: "x", RANK: "0" });
    expect(main.env).toHaveLength(side.env.length + 1);
  });

  test("only a worker with a master waits for its name", async () => {
    const children = await childrenOf(torch({ Master: 1, Worker: 1 }));
    const command = ["sh", "-c", expect.stringMatching(/seq 100.*nslookup j-master-0.*sleep 2/)];
    expect(children["j-worker-0"].pod.spec.initContainers).toMatchObject([
      { name: "init-pytorch", image: "alpine:3.10", command },
    ]);
    expect(children["j-master-0"].pod.spec.initContainers).toBeUndefined();
    expect((await childrenOf(torch({ Worker: 1 })))["j-worker-0"].pod.spec.initContainers).toBeUndefined();
  });
});

describe("TF_CONFIG", () => {
  test("lists every replica at its own type's port", async () => {
    expect(await tfConfig(tf({ Chief: 1, PS: port("tfjob-port", 9), Worker: 2, Evaluator: 1 }), "j-worker-1")).toEqual({
      cluster: {
        chief: ["j-chief-0.ns.svc:2222"],
        ps: ["j-ps-0.ns.svc:9"],
        worker: ["j-worker-0.ns.svc:2222", "j-worker-1.ns.svc:2222"],
        evaluator: ["j-evaluator-0.ns.svc:2222"],
      },
      task: { type: "worker", index: 1 },
      environment: "cloud",
    });
  });

  test("ends addresses with the cluster's domain", async () => {
    const { cluster } = await tfConfig(tf({ Worker: 2 }), "j-worker-0", "corp.local");
    expect(cluster.worker[0]).toBe("j-worker-0.ns.svc.corp.local:2222");
  });

  test("is not given to a lone replica, or to other containers", async () => {
    expect(await mainEnv(tf({ Worker: 1 }), "j-worker-0")).toEqual({});
    const containers = [
      { name: "side", image: "i" },
      { name: "tensorflow", image: "i" },
    ];
    const { pod } = (await childrenOf(tf({ Worker: { replicas: 2, pod: { containers } } })))["j-worker-0"];
    expect(pod.spec.containers.map((each) => Object.keys(envOf(each)))).toEqual([[], ["TF_CONFIG"]]);
  });

  test("is sparse for dynamic workers", async () => {
    const job = tf({ PS: 2, Worker: 3 }, { enableDynamicWorker: true });
    const ps = ["j-ps-0.ns.svc:2222", "j-ps-1.ns.svc:2222"];
    expect(await tfConfig(job, "j-worker-2")).toEqual({
      cluster: { worker: { 2: "j-worker-2.ns.svc:2222" }, ps },
      task: { type: "worker", index: 2 },
    });
    expect(await tfConfig(job, "j-ps-1")).toEqual({ cluster: { ps: [ps[1]] }, task: { type: "ps", index: 1 } });
  });
});

describe("children", () => {
  test.each([
    [torch({ Worker: {} }), "pytorchjob", 23456, "OnFailure"],
    [tf({ Worker: {} }), "tfjob", 2222, "Never"],
  ])("have their kind's defaults, and the Service selects its pod (%#)", async (job, kind, number, restartPolicy) => {
    const children = await childrenOf(job);
    expect(Object.keys(children)).toEqual(["j-worker-0"]);
    const { pod, service } = children["j-worker-0"];
    const labels = {
      "training.kubeflow.org/operator-name": `${kind}-controller`,
      "training.kubeflow.org/job-name": "j",
      "training.kubeflow.org/replica-type": "worker",
      "training.kubeflow.org/replica-index": "0",
    };
    const name = `${kind}-port`;
    expect(pod.metadata.labels).toEqual({ ...labels, "training.kubeflow.org/job-role": "master" });
    expect(pod.spec).toMatchObject({ restartPolicy, containers: [{ ports: [{ name, containerPort: number }] }] });
    expect(service.spec).toEqual({
      clusterIP: "None",
      selector: labels,
      ports: [{ name, port: number, protocol: "TCP" }],
    });
  });

  test.each([
    [torch({ Master: 1, Worker: 1 }), "j-master-0"],
    [tf({ Chief: 1, Worker: 1 }), "j-chief-0"],
    [tf({ Chief: 0, PS: 1, Worker: 2 }), "j-worker-0"],
  ])("include one master (%#)", async (job, name) => {
    const pods = Object.values(await childrenOf(job)).map(({ pod }) => pod.metadata);
    expect(pods.filter(({ labels }) => labels["training.kubeflow.org/job-role"])).toMatchObject([{ name }]);
  });

  test("under ExitCode are never restarted by the kubelet, and list no port twice or unnamed", async () => {
    const ports = [{ containerPort: 2222 }, { containerPort: 80 }];
    const children = await childrenOf(tf({ Worker: { restartPolicy: "ExitCode", container: { ports } } }));
    const { pod, service } = children["j-worker-0"];
    expect(pod.spec.restartPolicy).toBe("Never");
    expect(service.spec.ports).toMatchObject([
      { name: "tfjob-port", port: 2222 },
      { name: "tcp-80", port: 80 },
    ]);
  });
});

test("other letter cases, quoted numbers, empty lists and nulls give the clean form's result", async () => {
  const env = (value) => ({ env: [{ name: "EPOCHS", value }] });
  const clean = torch(
    { Master: 1, Worker: { replicas: 2, restartPolicy: "ExitCode", container: env("5") } },
    { nprocPerNode: "2", elasticPolicy: { maxReplicas: 3 }, runPolicy: { cleanPodPolicy: "All", backoffLimit: 1 } },
  );
  const untidy = torch(
    {
      MASTER: { replicas: null, restartPolicy: "", container: { env: [], ports: [], args: null } },
      worker: { replicas: "2", restartPolicy: "exitcode", container: env(5) },
    },
    {
      nprocPerNode: 2,
      elasticPolicy: { maxReplicas: "3", minReplicas: null, rdzvConf: [], metrics: [], rdzvId: "" },
      runPolicy: { cleanPodPolicy: "all", backoffLimit: "1", suspend: null },
    },
  );
  expect(await childrenOf(untidy)).toEqual(await childrenOf(clean));
  expect(JSON.stringify(await jobOf(untidy))).toContain('"cleanPodPolicy":"All","backoffLimit":1,"suspend":false');
  expect((await jobOf(untidy)).autoscaler).toBeUndefined();
  expect(await childrenOf(tf({ ps: 1, WORKER: "2" }, { runPolicy: null }))).toEqual(
    await childrenOf(tf({ PS: 1, Worker: 2 })),
  );
});

test.each([
  ["pytorchReplicaSpecs.Master2", torch({ Master2: 1 })],
  ["pytorchReplicaSpecs.worker", torch({ Worker: 1, worker: 1 })],
  ["pytorchReplicaSpecs", torch({})],
  ["pytorchReplicaSpecs.Master.replicas", torch({ Master: 2 })],
  ["pytorchReplicaSpecs.Worker.replicas", torch({ Master: 1, Worker: 0 })],
  ["pytorchReplicaSpecs.Worker", torch({ Master: 1 }, { elasticPolicy: {} })],
  ["elasticPolicy.nProcPerNode", torch({ Worker: 1 }, { nprocPerNode: "1", elasticPolicy: { nProcPerNode: 1 } })],
  ["elasticPolicy.maxReplicas", torch({ Worker: 1 }, { elasticPolicy: { minReplicas: 2, maxReplicas: 1 } })],
  ["tfReplicaSpecs.Master", tf({ chief: 1, Master: 1 })],
  ["tfReplicaSpecs.Worker.replicas", tf({ Worker: 1e9 })],
  ["tfReplicaSpecs", tf({ PS: 1, Worker: 1000 })],
  ["tfReplicaSpecs.PS.replicas", tf({ ps: 1001, Worker: 1 }, { enableDynamicWorker: true })],
  ["tfReplicaSpecs.Worker.restartPolicy", tf({ Worker: { restartPolicy: "Sometimes" } })],
  ["tfReplicaSpecs.Worker.template.spec.containers", tf({ Worker: { pod: { containers: [] } } })],
  ["tfReplicaSpecs.Worker.template.spec.containers", tf({ Worker: { container: { name: "other" } } })],
  ["tfReplicaSpecs.Worker.template.spec.containers[0].image", tf({ Worker: { container: { image: "" } } })],
  ["runPolicy.managedBy", tf({ Worker: 1 }, { runPolicy: { managedBy: "example.com/other" } })],
  ["successPolicy", tf({ Worker: 1 }, { successPolicy: "Most" })],
])("a fault in %s is refused by name", async (field, job) => {
  expect((await parse(job)).fault?.split(": ")[0]).toBe(`spec.${field}`);
});

test("a TFJob may have 1,000 replicas, and more workers if they are dynamic", async () => {
  expect((await parse(tf({ PS: 1, Worker: 999 }))).fault).toBeUndefined();
  expect((await parse(tf({ PS: 1, Worker: 5000 }, { enableDynamicWorker: true }))).fault).toBeUndefined();
});

test("a name must leave room for the last worker that the autoscaler may add", async () => {
  const grown = (maxReplicas) =>
    jobOf(torch({ Worker: 1 }, { elasticPolicy: { maxReplicas, metrics: [{ type: "Pods" }] } }, "a".repeat(54)));
  await expect(grown(10).then(requireLegalNames)).resolves.toBeUndefined();
  await expect(grown(11).then(requireLegalNames)).rejects.toThrow(/metadata.name.*at most 53/);
});

test("a job that started before it was created has been restored, and keeps the history of its earlier uid", () => {
  const history = JSON.stringify({ uid: "earlier", recreations: 2, failed: [], succeeded: [] });
  const annotations = { "kubelatch.dev/training-history": history };
  const metadata = { uid: "a", creationTimestamp: "2030-01-02T00:00:00Z", annotations };
  const startTimes = ["2030-01-01T00:00:00Z", "2030-01-02T00:00:00Z", undefined];
  expect(startTimes.map((startTime) => readHistory(metadata, startTime).recreations)).toEqual([2, 0, 0]);
});

test("a job reads no history that is damaged, or copied from another job", () => {
  const recreationsIn = (value) =>
    readHistory({ uid: "a", annotations: { "kubelatch.dev/training-history": value } }).recreations;
  const of = (uid) => JSON.stringify({ uid, recreations: 2, failed: [], succeeded: [] });
  expect([of("a"), of("b"), "{", "null"].map(recreationsIn)).toEqual([2, 0, 0, 0]);
});
