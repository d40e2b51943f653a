/** A message on its way to one SQS queue. */
export interface Outgoing {
  body: string;
  /** The message group and deduplication id, on a FIFO queue. */
  group?: string;
  id?: string;
  /** Whole seconds, on a standard queue. */
  delay?: number;
}

export interface Received {
  messageId: string;
  receipt: string;
  body: string;
  /** Empty on a standard queue. */
  group: string;
  /** The epoch time at which SQS accepted it. */
  sentAt: number;
}

export type Attributes = Partial<Record<string, string>>;

/** One SQS queue. Calls that are made close together share a request. */
export interface Channel {
  send(message: Outgoing): Promise<void>;
  /** Waits up to `seconds` for a message, and hides it for `visibility` seconds. */
  receive(max: number, seconds: number, visibility: number): Promise<Received[]>;
  delete(receipt: string): Promise<void>;
  /** Keeps a received message hidden for `seconds` from now. 0 gives it back. */
  hide(receipt: string, seconds: number): Promise<void>;
  /** Its own attributes, or those of the queue with this name in the same account and region. */
  attributes(name?: string): Promise<Attributes>;
}

/** SQS refused one entry, and would again. */
export class EntryRefused extends Error {
  override readonly name = "EntryRefused";
}
