import type { Context, InputOf, ObjectMeta, ObjectOf, Resource, Selector } from "kubelatch";
import { inBatches } from "./batches.ts";

// A restore gives every object a new uid, so children come back without their owner references. kubelatch adopts one
// when a pass asks for it by name, but these controllers decide by what they own before they ask for anything.

type Ctx = Pick<Context, "ensure" | "list" | "owned">;

/** Whether an object was a controller's child, and now has no owner. */
export function isOrphan(object: { metadata: ObjectMeta } | undefined): boolean {
  const { labels, ownerReferences, deletionTimestamp } = object?.metadata ?? {};
  if (deletionTimestamp || !labels?.["kubelatch.dev/controller"]) return false;
  return !ownerReferences?.some(({ controller }) => controller);
}

/** Adopts `found` if it is an orphan of this controller's, and gives it as it then is. */
export async function adoptIfOrphan<K extends Resource>(
  ctx: Ctx,
  kind: K,
  found: ObjectOf<K> | undefined,
): Promise<ObjectOf<K> | undefined> {
  if (!found || !isOrphan(found)) return found;
  const { name, labels } = found.metadata;
  const { spec } = found as { spec?: unknown };
  try {
    // The spec matters only if the object has been deleted since it was read.
    return await ctx.ensure(kind, { metadata: { name, labels }, spec } as InputOf<K>);
  } catch (error) {
    if (error instanceof Error && error.name === "NameTaken") return found;
    throw error;
  }
}

/** The children of this kind. If there are fewer than `expected`, orphans that match `selector` are adopted first. */
export async function ownedOrRestored<K extends Resource>(
  ctx: Ctx,
  kind: K,
  { expected, selector }: { expected: number; selector: Selector },
): Promise<ObjectOf<K>[]> {
  const owned = await ctx.owned(kind);
  if (owned.length >= expected) return owned;
  const orphans = (await ctx.list(kind, { selector })).filter(isOrphan);
  if (orphans.length === 0) return owned;
  await inBatches(orphans, (orphan) => adoptIfOrphan(ctx, kind, orphan));
  return ctx.owned(kind);
}
