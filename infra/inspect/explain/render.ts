import { paint, type Style } from "../../terminal/paint.ts";
import type { Child, Explanation } from "./explanation.ts";
import { causeOf, isSettled, needsAttention, type State } from "./health.ts";
import { column, type Span, wrapSpans } from "./layout.ts";
import { HEALTHY_SHOWN } from "./tree.ts";
import { ageOf } from "./verdict.ts";

const UNHEALTHY_SHOWN = 6;
const NOTED_KINDS = 6;

function styleOf(state: State): Style {
  const health = { state, detail: "" };
  if (needsAttention(health) || state === "failed") return "red";
  if (state === "exists") return "dim";
  return isSettled(health) ? "green" : "yellow";
}

const ago = (time: string | undefined): string => ageOf(time) && `${ageOf(time)} ago`;

/** The explanation as text for people, in lines of at most `width`. */
export function render(explanation: Explanation, width: number): string {
  const { verdict, conditions, statusManagers, children, finalizers, events, notes, object } = explanation;
  const row = (...spans: Span[]): string[] => wrapSpans(width, "  ", "      ", ...spans);
  const section = (title: string, lines: string[]): string[] =>
    lines.length > 0 ? ["", paint("bold", title), ...lines] : [];
  const pad = <T>(items: T[], text: (item: T) => string): ((text: string) => string) => column(items.map(text), 28);
  const types = pad(conditions, ({ type }) => type);
  const managers = pad(statusManagers, ({ manager }) => manager);
  const ages = pad(events, ({ time }) => ago(time));

  const lines = [
    ...wrapSpans(width, "", "  ", [styleOf(verdict.state), verdict.summary]),
    "",
    ...heading(explanation).flatMap(([label, text]) => wrapSpans(width, label.padEnd(12), " ".repeat(12), text)),
    ...section(
      "Conditions",
      conditions.flatMap(({ type, status, since, stale, ...cause }) =>
        row(
          `${types(type)}${status.padEnd(5)} `,
          ["dim", `${ageOf(since) && `for ${ageOf(since)}`}${stale ? ", of an earlier generation" : ""}  `],
          causeOf(cause),
        ),
      ),
    ),
    ...section(
      "Status fields, by manager",
      statusManagers.flatMap(({ manager, time, fields }) =>
        row(managers(manager), ["dim", `${ago(time)}  `], fields.join(", ")),
      ),
    ),
    ...section("Children", tree(children, "  ", width)),
    ...section(
      "Finalizers",
      finalizers.flatMap(({ name, awaits }) => row(`${name}  ${object.deleted ? "awaits" : "will await"} ${awaits}`)),
    ),
    ...section(
      "Recent events",
      events.flatMap(({ time, type, reason, message, count, about }) =>
        row(
          ["dim", ages(ago(time))],
          [type === "Warning" ? "yellow" : "dim", `${type.padEnd(7)}  `],
          `${about === `${object.kind}/${object.name}` ? "" : `${about}: `}${causeOf({ reason, message })}`,
          ["dim", count > 1 ? ` (${count} times)` : ""],
        ),
      ),
    ),
    ...section(
      "Not seen",
      notes.flatMap(({ why, what }) => {
        const more = what.length > NOTED_KINDS ? ` and ${what.length - NOTED_KINDS} more` : "";
        return row(`${why}: ${what.slice(0, NOTED_KINDS).join(", ")}${more}`);
      }),
    ),
  ];
  return `${lines.join("\n")}\n`;
}

function heading({ object, context, generation: { latest, observed } }: Explanation): [string, string][] {
  const { kind, name, apiVersion, namespace, created, deleted, owner } = object;
  let seen = "observed";
  if (observed === undefined) seen = "and its status does not say which was observed";
  else if (observed < (latest ?? 0)) seen = observed ? `NOT observed: its status is about ${observed}` : "NOT observed";
  const rows: [string, string | undefined][] = [
    ["Object", `${kind}/${name} (${apiVersion})`],
    ["Where", `${namespace ? `namespace ${namespace}, ` : ""}context ${context}`],
    ["Owner", owner],
    ["Created", created && `${ago(created)}${deleted ? `, and deleted ${ago(deleted)}` : ""}`],
    ["Generation", latest === undefined ? undefined : `${latest}, ${seen}`],
  ];
  return rows.flatMap(([label, text]) => (text ? [[label, text]] : []));
}

/** The siblings to show, and one line for the rest. The path to the verdict's cause is always shown. */
function fold(siblings: Child[]): { shown: Child[]; rest: string } {
  const counts = new Map<string, number>();
  const hidden = new Map<string, number>();
  const shown: Child[] = [];
  for (const child of siblings) {
    const group = `${child.kind} ${child.state}`;
    const count = (counts.get(group) ?? 0) + 1;
    counts.set(group, count);
    const limit = isSettled(child) ? HEALTHY_SHOWN : UNHEALTHY_SHOWN;
    if (count <= limit || child.onPath) shown.push(child);
    else hidden.set(group, (hidden.get(group) ?? 0) + 1);
  }
  const rest = [...hidden].map(([group, number]) => `${number} more ${group.replace(" ", ": ")}`);
  return { shown, rest: rest.join(", ") };
}

function tree(siblings: Child[], indent: string, width: number): string[] {
  const { shown, rest } = fold(siblings);
  const lines = shown.flatMap(({ title, state, detail, children }, index) => {
    const last = index === shown.length - 1 && !rest;
    const inner = `${indent}${last ? "  " : "│ "}`;
    const hangingIndent = `${inner}${children.length > 0 ? "│ " : "  "}  `;
    const spans: Span[] = [`${title}  `, [styleOf(state), state], detail && `  ${detail}`];
    return [
      ...wrapSpans(width, `${indent}${last ? "└" : "├"} `, hangingIndent, ...spans),
      ...tree(children, inner, width),
    ];
  });
  return rest ? [...lines, ...wrapSpans(width, `${indent}└ `, `${indent}  `, ["dim", rest])] : lines;
}
