import type { App } from "../../shared/define/app.ts";
import type { AppOptions } from "../../shared/hosts/local-passes.ts";
import type { Settings } from "../../shared/hosts/settings.ts";
import { createLogger, formatLine, topFrames } from "../../shared/observe/log.ts";
import type { FinishedPass } from "../../shared/observe/series.ts";
import type { Key } from "../../shared/reconcile/common/outcome.ts";
import { conditionsOf } from "../../shared/reconcile/status/conditions.ts";
import { isObject } from "../../shared/util/json.ts";
import { truncate } from "../../shared/util/text.ts";
import { nextPass } from "./next-pass.ts";
import type { News, Subject } from "./protocol.ts";

const OUR_CODE = new URL("../..", import.meta.url).href;
/** The app's call lies about ten frames below a refusal by the API server, and Node keeps ten. */
const STACK_DEPTH = 40;

/** The options that make a host tell `kubelatch dev` of its passes and its log. */
export function observe(
  app: App,
  settings: Settings,
  tell: (news: News) => void,
): Pick<AppOptions, "log" | "logPasses" | "onPassStart" | "onPass"> {
  Error.stackTraceLimit = Math.max(Error.stackTraceLimit, STACK_DEPTH);
  const sqsApp = settings.LATCH_QUEUE_URL ? app.name : undefined;

  function write(line: string): void {
    const { pass: _pass, ...record } = JSON.parse(line);
    if (typeof record.stack === "string") record.stack = appFrames(record.stack);
    tell({ type: "log", text: formatLine(record) });
  }

  function subject(key: Key, kind: string): Subject {
    return { key, kind, shared: app.controllers.filter((each) => each.for.kind === kind).length > 1 };
  }

  function onPass({ key, kind, message, outcome, duration }: FinishedPass): void {
    const { condition, status, stack = "" } = outcome.details ?? {};
    const unmet = condition?.status === "True" ? undefined : condition;
    const explanation = "message" in outcome ? outcome.message : unmet?.message;
    const why = [unmet?.reason, explanation].filter(Boolean).join(": ");
    const showsStack = outcome.type === "retry" && !message.attempt && settings.LATCH_LOG_LEVEL !== "silent";
    const pass = {
      ...subject(key, kind),
      outcome: outcome.type,
      state: condition ? `${condition.type}=${condition.status}` : truncate(stateOf(status), 100),
      why: truncate(why, 1000),
      next: nextPass(message, outcome, Date.now(), sqsApp),
      frames: showsStack ? topFrames(appFrames(stack)) : [],
      duration,
    };
    tell({ type: "ended", pass });
  }

  return {
    log: createLogger({ level: settings.LATCH_LOG_LEVEL, destination: { write } }),
    logPasses: false,
    // A pass that hangs never ends, so its start is told too.
    onPassStart: (key, kind) => tell({ type: "began", subject: subject(key, kind) }),
    onPass,
  };
}

/** Leaves out kubelatch's frames and Node's, unless there are no others. */
function appFrames(stack: string): string {
  const frames = stack.split("\n").filter((line) => /^\s+at .*:\d+:\d+\)?$/.test(line));
  const theirs = frames.filter((frame) => !frame.includes(OUR_CODE) && !/[ (]node:/.test(frame));
  return theirs.length > 0 ? theirs.join("\n") : stack;
}

/** An external kind has no Ready of ours, so this gives its phase, or else the last of its conditions that is true. */
function stateOf(status: unknown): string {
  const { phase, state } = isObject(status) ? status : {};
  const holding = conditionsOf({ status }).findLast((condition) => condition.status === "True")?.type;
  const candidates = [phase, isObject(state) ? state.phase : state, holding];
  return candidates.find((each) => typeof each === "string") ?? "";
}
