import * as z from "zod";
import { refusal } from "../http/guards.ts";
import { isDnsLabel, isObjectName } from "../kube/names.ts";
import { messageOf, truncate } from "../util/text.ts";

const field = (description: string, isLegal: (text: string) => boolean, error: string): z.ZodOptional<z.ZodString> =>
  z.string({ error: "must be a string" }).refine(isLegal, { error }).describe(description).optional();

/** The body of `POST /resync`. An empty string is refused, since it is more likely a slip than a wish for everything. */
export const resyncRequest = z
  .strictObject(
    {
      controller: field("Only this controller's objects", isDnsLabel, "is not a legal controller name"),
      namespace: field("Only objects in this namespace", isDnsLabel, "is not a legal namespace"),
      name: field("Only objects of this name", isObjectName, "is not a legal object name"),
      selector: field("Only objects that match this label selector", (text) => text.trim() !== "", "is empty"),
    },
    { error: "must be a JSON object" },
  )
  .describe("An object is woken if it matches every field given. {} means everything.");

export type ResyncRequest = z.output<typeof resyncRequest>;

/** Throws a 400 that names the cause. */
export function parseResyncRequest(body: string): ResyncRequest {
  let value: unknown;
  try {
    value = JSON.parse(body);
  } catch (error) {
    throw refusal(400, `the body is not JSON (${messageOf(error)}). Send {} to resync everything`);
  }
  const { data, error } = resyncRequest.safeParse(value);
  if (data) return data;
  const faults = error.issues.map((issue) => {
    if (issue.code !== "unrecognized_keys") return `${String(issue.path[0] ?? "the body")} ${issue.message}`;
    const unknown = truncate(issue.keys.map((key) => JSON.stringify(key)).join(", "), 200);
    return `unknown field ${unknown}: the fields are ${Object.keys(resyncRequest.shape).join(", ")}`;
  });
  throw refusal(400, faults.join("; "));
}
