import { expect, onTestFinished, test, vi } from "vitest";
import { SqsSender } from "../../shared/queue/sqs/sender.ts";
import { decode, encode } from "../../shared/queue/wire.ts";

// Messages outlive the release that wrote them. Add to these fixtures, and never change one.
const KEY = { type: "wake", controller: "site", namespace: "shop", name: "home" };
const GROUP = "e076bb7337a434ac1e35dd2998164d5d";
const CHANGE =
  '{"kubelatch":1,"app":"sites","type":"wake","controller":"site","namespace":"shop","name":"home","cause":"change"}';
const TIMER = String.raw`{"kubelatch":1,"app":"sites","type":"timer","due":1800000017906,"group":"e076bb7337a434ac1e35dd2998164d5d","id":"419bad87c62d305307587a22d75564fd","body":"{\"kubelatch\":1,\"app\":\"sites\",\"type\":\"wake\",\"controller\":\"site\",\"namespace\":\"shop\",\"name\":\"home\",\"cause\":\"timer\",\"due\":1800000017906}"}`;

test.for([
  [CHANGE, { ...KEY, cause: "change" }],
  [
    '{"kubelatch":1,"app":"sites","type":"changed","controller":"site","resource":"secrets","namespace":"shop","name":"home","cause":"change"}',
    { ...KEY, type: "changed", resource: "secrets", cause: "change" },
  ],
  [
    String.raw`{"kubelatch":1,"app":"sites","type":"wake","controller":"role","name":"system:caf\u00e9","cause":"retry","attempt":3,"due":1800000000000,"exact":true,"build":"b1","since":1700000000000}`,
    {
      type: "wake",
      controller: "role",
      name: "system:café",
      cause: "retry",
      attempt: 3,
      due: 18e11,
      exact: true,
      build: "b1",
      since: 17e11,
    },
  ],
  [
    '{"kubelatch":1,"app":"sites","type":"timer","due":1800007200000,"group":"g","id":"i","body":"opaque","hop":1800000000000}',
    { type: "timer", due: 1_800_007_200_000, group: "g", id: "i", body: "opaque", hop: 18e11 },
  ],
  [
    '{"kubelatch":1,"app":"sites","type":"relay","id":"r","common":{"type":"wake","controller":"site","cause":"resync"},"keys":["shop/home"]}',
    { type: "relay", id: "r", common: { type: "wake", controller: "site", cause: "resync" }, keys: ["shop/home"] },
  ],
])("format 1 still opens: %#", ([body, content]) => {
  expect(decode("sites", body)).toEqual(content);
});

test("a field that a later release adds is ignored", () => {
  expect(decode("sites", CHANGE.replace("}", ',"added":1}'))).toEqual({ ...KEY, cause: "change" });
});

test("a key's group, ids and grid stay as they are, so that two releases share one lock", async () => {
  vi.useFakeTimers({ now: 18e11 });
  onTestFinished(() => void vi.useRealTimers());
  const sent = [];
  const channel = { send: async (outgoing) => void sent.push(outgoing) };
  const sender = new SqsSender("sites", channel, channel);
  await sender.sendWakeup({ ...KEY, cause: "change" }, "change-1");
  await sender.setTimer({ message: { ...KEY, cause: "timer" }, when: { after: 45_000 } });
  expect(sent).toEqual([
    { body: CHANGE, group: GROUP, id: "fcf09145e927feebee18d3b977af7c3a" },
    { body: TIMER, delay: 17 },
  ]);
  expect(decode("sites", decode("sites", TIMER).body)).toEqual({ ...KEY, cause: "timer", due: 1_800_000_017_906 });
});

test.for([
  ...["", ".", "..", "a/b", "a%2Fb", "\ud800", "a".repeat(1025), 7].map((value) => ["name", value]),
  ...["", "Shop", "a/b", "a.b", "a".repeat(64)].map((value) => ["namespace", value]),
  ...["", "a/b", "__proto__"].map((value) => ["controller", value]),
  ...[-1, 1.5, "1"].map((value) => ["attempt", value]),
])("an illegal %s is refused by name: %#", ([field, value]) => {
  const body = encode("sites", { ...KEY, cause: "change", [field]: value });
  expect(decode("sites", body)).toEqual({ type: "malformed", why: expect.stringMatching(`^${field}: `) });
});
