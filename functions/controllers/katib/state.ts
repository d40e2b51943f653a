import type { Condition, ConditionInput, Failure } from "kubelatch";

/** Where an object stands: the last of its conditions, which is the one that kubectl shows. */
export interface State {
  type: string;
  /** True unless given. */
  status?: boolean;
  reason: string;
  message: string;
}

export function timestamp(time: Date): string {
  return time.toISOString().replace(/\.\d+/, "");
}

export function stateOf(conditions: readonly Condition[]): State | undefined {
  const last = conditions.at(-1);
  return last && { type: last.type, status: last.status === "True", reason: last.reason, message: last.message };
}

/** The conditions that show `state`. Leaving Running turns it False. */
export function conditionsFor(kind: string, state: State, earlier: readonly Condition[], now: Date): ConditionInput[] {
  const left = state.type !== "Running" && earlier.some(({ type }) => type === "Running");
  const before = [
    ...(state.type === "Created" ? [] : [created(kind)]),
    ...(left ? [{ type: "Running", status: false, reason: state.reason, message: `${kind} is not running` }] : []),
  ];
  return [...before, state].map(({ type, status = true, reason, message }: State) => {
    const same = earlier.find(
      (each) => each.type === type && each.reason === reason && (each.status === "True") === status,
    ) as { lastUpdateTime?: string } | undefined;
    return { type, status, reason, message, lastUpdateTime: same?.lastUpdateTime ?? timestamp(now) };
  });
}

export function created(kind: string): State {
  return { type: "Created", reason: `${kind}Created`, message: `${kind} is created` };
}

/** The reason of the Warning event. */
export function eventReason({ terminal, reason }: Failure): string {
  return terminal ? reason : "ReconcileError";
}

/** The state of an object that another controller keeps. */
export function stateOfObject(object: { status?: object } | undefined): State | undefined {
  return stateOf((object?.status as { conditions?: Condition[] } | undefined)?.conditions ?? []);
}
