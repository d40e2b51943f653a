import { randomUUID } from "node:crypto";
import { formatKey } from "../../reconcile/common/outcome.ts";
import type { Message } from "../message.ts";
import { asciiJson, type Relay } from "../wire.ts";

// SQS has no lower lane. So bulk wake-ups travel as a list in one message, a relay, which lets a few of them out each
// time that it reaches the front of the queue and then goes to the back. A change waits behind those few alone.

/** How many keys a relay lets out at a time. */
export const STRIDE = 10;
/** Ten relays must fit in one batch of 256 KiB. */
const MOST_CHARACTERS = 16_000;

/** Lists the messages in as few relays as their size allows. */
export function toRelays(messages: readonly Message[]): Relay[] {
  const relays: Relay[] = [];
  const open = new Map<string, { relay: Relay; size: number }>();
  for (const { namespace, name, ...common } of messages) {
    const [key, sort] = [formatKey({ namespace, name }), JSON.stringify(common)];
    const size = asciiJson(key).length + 1;
    let last = open.get(sort);
    if (!last || last.size + size > MOST_CHARACTERS) {
      last = { relay: { type: "relay", id: randomUUID(), common, keys: [] }, size: 0 };
      relays.push(last.relay);
      open.set(sort, last);
    }
    last.relay.keys.push(key);
    last.size += size;
  }
  return relays;
}

/** The wake-ups that are due, and the relay that is left, if any. Their names are checked where they arrive. */
export function advance(relay: Relay): { due: Message[]; rest: Relay | undefined } {
  const due = relay.keys.slice(0, STRIDE).map((key) => {
    const slash = key.indexOf("/");
    return { ...relay.common, namespace: slash < 0 ? undefined : key.slice(0, slash), name: key.slice(slash + 1) };
  });
  const keys = relay.keys.slice(STRIDE);
  return { due, rest: keys.length > 0 ? { ...relay, keys } : undefined };
}
