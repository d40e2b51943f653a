import { kinds } from "kubelatch";
import { expect } from "vitest";
import { api, createNamespace, unique } from "../support/cluster.ts";
import { until } from "../support/rig.ts";

// What each example does when nothing goes wrong. Every host is held to these.

export async function databaseStory(rig, Database, provider) {
  await rig.put(Database, "orders", { region: "north" });
  const { status } = await rig.condition(Database, "orders", { status: "False", reason: "Provisioning" });
  expect([...provider.databases.values()]).toMatchObject([{ id: status.id, region: "north" }]);
  const remote = Object.assign(provider.databases.get(status.id), { state: "ready", host: "orders.internal" });
  expect((await rig.condition(Database, "orders")).status).toMatchObject({ id: status.id, host: "orders.internal" });

  await rig.delete(Database, "orders");
  await rig.condition(Database, "orders", { status: "False", reason: "Deleting" });
  expect(remote.state).toBe("deleting");
  provider.databases.delete(status.id);
  await until(async () => expect(await rig.get(Database, "orders")).toBeUndefined());
  expect(provider.databases.size).toBe(0);
}

/** A SharedSecret whose source is `token` in the rig's namespace. */
export async function share(rig, SharedSecret) {
  const name = unique("share");
  const spec = { source: { namespace: rig.namespace, name: "token" }, namespaceLabels: { [name]: "yes" } };
  await api.apply(SharedSecret, { name }, { metadata: { name }, spec }, "user");
  rig.defer(() => api.delete(SharedSecret, { name }));
  const at = (namespace) => ({ namespace, name: "token" });
  return {
    label: (namespace, value = "yes") =>
      api.patch(kinds.Namespace, { name: namespace }, { metadata: { labels: { [name]: value } } }, "user"),
    write: (namespace, text) =>
      api.apply(kinds.Secret, at(namespace), { metadata: { name: "token" }, data: { text: btoa(text) } }, "user"),
    holds: (namespace, text) =>
      until(async () =>
        expect((await api.get(kinds.Secret, at(namespace)))?.data).toEqual(text && { text: btoa(text) }),
      ),
    shows: (copies, reason) =>
      until(async () => {
        const { status } = await api.get(SharedSecret, { name });
        expect(status.conditions).toContainEqual(expect.objectContaining({ type: "Ready", ...reason }));
        expect(status.copies).toBe(copies);
      }),
  };
}

export async function sharedSecretStory(rig, SharedSecret) {
  const [first, second] = await Promise.all([createNamespace(), createNamespace()]);
  const { label, write, holds, shows } = await share(rig, SharedSecret);
  await Promise.all([label(first), label(rig.namespace)]);
  await shows(0, { reason: "NoSource" });
  await write(rig.namespace, "one");
  await shows(1, { status: "True" });
  await Promise.all([holds(first, "one"), holds(second, undefined)]);

  await label(second);
  await holds(second, "one");
  await write(rig.namespace, "two");
  await Promise.all([holds(first, "two"), holds(second, "two")]);

  await label(first, null);
  await Promise.all([holds(first, undefined), holds(second, "two")]);
  await rig.delete(kinds.Secret, "token");
  await holds(second, undefined);
  await shows(0, { reason: "NoSource" });
}
