import type { ObjectMeta } from "kubelatch";
import * as z from "zod";

const ANNOTATION = "kubelatch.dev/training-history";

const stored = z.object({
  /** The job's uid, so that a copy of its manifest does not inherit its history. */
  uid: z.string(),
  /** How many failed pods have been replaced. */
  recreations: z.number().int().min(0),
  /** The uids of the failed pods last seen, so that none counts twice. */
  failed: z.array(z.string()),
  /** The replicas seen to succeed, such as `-worker-1`, so that none runs again once its pod is collected. */
  succeeded: z.array(z.string()),
});

/** What outlives pods and has no field in the status. It is kept in an annotation on the job. */
export type History = z.output<typeof stored>;

function parseJson(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

/**
 * Without an annotation that is whole and this job's own, the history is empty. A job that started before it was
 * created has been restored from a backup, and its history is its own though it names an earlier uid.
 */
export function readHistory({ uid, annotations, creationTimestamp }: ObjectMeta, startTime?: string): History {
  const { data } = stored.safeParse(parseJson(annotations?.[ANNOTATION] ?? "{}"));
  const restored = startTime !== undefined && Date.parse(startTime) < Date.parse(creationTimestamp);
  if (data && (data.uid === uid || restored)) return data;
  return { uid, recreations: 0, failed: [], succeeded: [] };
}

export function annotationsFor({ uid, recreations, failed, succeeded }: History): Record<string, string> {
  return { [ANNOTATION]: JSON.stringify({ uid, recreations, failed, succeeded }) };
}
