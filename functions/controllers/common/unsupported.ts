import { type Context, TerminalError } from "kubelatch";

/** Says once on the object which fields have no effect: `known` ones, and any that the schema does not name. */
export async function reportIgnored(
  ctx: Pick<Context, "event" | "unknownFields">,
  known: readonly string[] = [],
): Promise<void> {
  const fields = [...new Set([...known, ...(await ctx.unknownFields())])].sort();
  if (fields.length === 0) return;
  const message = `not implemented, and so without effect: ${fields.join(", ")}`;
  ctx.event({ type: "Warning", reason: "UnsupportedField", message, once: true });
}

/** Refuses a field whose absence would change the result, rather than running something else than was asked for. */
export function unsupported(field: string, instead: string): TerminalError {
  return new TerminalError("UnsupportedField", `${field} is not implemented. ${instead}`);
}
