import cliTruncate from "cli-truncate";
import stringWidth from "string-width";
import { printable } from "../../shared/util/text.ts";
import { paint, type Style } from "../terminal/paint.ts";
import type { Row } from "./rows.ts";

/** In the order in which they are listed. */
const STYLES = { stalled: "red", failing: "red", running: "yellow", pending: "yellow", done: "green" } as const;
type State = keyof typeof STYLES;
const STATES = Object.keys(STYLES) as State[];

/** A quicker pass does not show as running, or rows would jump about. */
const SLOW_PASS = 2000;
const NAME_COLUMN = 0;
const STATE_COLUMN = 1;
const GAP = "  ";
const NARROWEST_REASON = 12;
const { compare } = new Intl.Collator("en", { numeric: true });

export interface Size {
  columns: number;
  rows: number;
}

/** At most `space.rows` lines: objects in trouble first, and then a count of those that do not fit. */
export function renderTable(known: Row[], namespace: string, { columns, rows }: Size, now: number): string[] {
  const sorted = known
    .map((row) => ({ row, state: stateOf(row, now), name: nameOf(row, namespace) }))
    .filter(({ row, state }) => row.last || state === "running")
    .sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state) || compare(a.name, b.name));
  if (sorted.length === 0) return [paint("dim", "No object has had a pass yet")].slice(0, rows);
  if (rows < 3 && sorted.length >= rows) return [countByState(sorted, "")].slice(0, rows);
  const shown = sorted.length < rows ? sorted : sorted.slice(0, rows - 2);

  const narrow = columns < 60;
  const cells = shown.map(({ row, state, name }) => {
    return [printable(name), state, String(row.passes), nextOf(row, now), printable(reasonOf(row, state, now))];
  });
  const heading = ["OBJECT", "STATE", narrow ? "#" : "PASSES", narrow ? "NEXT" : "NEXT TRY", "REASON"];
  const widths = widthsOf([heading, ...cells], columns);
  const lines = [renderRow(heading, widths, () => "bold")];
  for (const [index, { state }] of shown.entries()) {
    const styleOf = (column: number): Style | undefined => (column === STATE_COLUMN ? STYLES[state] : undefined);
    lines.push(renderRow(cells[index] ?? [], widths, styleOf));
  }
  if (shown.length < sorted.length) lines.push(countByState(sorted.slice(shown.length), " more"));
  return lines;
}

function renderRow(texts: string[], widths: number[], styleOf: (column: number) => Style | undefined): string {
  const cells = widths.map((width, column) => {
    const text = fit(texts[column] ?? "", width, column === NAME_COLUMN ? "middle" : "end");
    const padding = " ".repeat(Math.max(width - stringWidth(text), 0));
    const style = styleOf(column);
    return (style ? paint(style, text) : text) + padding;
  });
  return cells.join(GAP).trimEnd();
}

/** The column widths. The name is shortened first, and the reason is dropped if its column would be too narrow. */
function widthsOf(lines: string[][], columns: number): number[] {
  const widest = (column: number): number => Math.max(...lines.map((cells) => stringWidth(cells[column] ?? "")));
  // The minimum widths keep a countdown from shifting the columns.
  const fixed = [7, widest(2), Math.max(widest(3), 8)];
  const free = columns - fixed.reduce((sum, width) => sum + width + GAP.length, 0);
  const name = Math.min(widest(0), Math.max(Math.floor(free * 0.45), 20));
  const reason = free - name - GAP.length;
  if (reason >= NARROWEST_REASON) return [name, ...fixed, reason];
  const nameAlone = Math.max(Math.min(widest(0), free), 8);
  return [nameAlone, ...fixed];
}

function countByState(rows: { state: State }[], more: string): string {
  const counts = STATES.map((state) => [rows.filter((row) => row.state === state).length, state] as const);
  const parts = counts
    .filter(([count]) => count > 0)
    .map(([count, state]) => paint(STYLES[state], `${count} ${state}`));
  return `${rows.length}${more || (rows.length === 1 ? " object" : " objects")}: ${parts.join(", ")}`;
}

function stateOf({ last, runningSince }: Row, now: number): State {
  if (now - (runningSince ?? now) >= SLOW_PASS) return "running";
  if (last?.outcome === "retry") return "failing";
  return last?.outcome === "stalled" || last?.outcome === "pending" ? last.outcome : "done";
}

/** The object's name, in the form that `kubelatch explain` takes. */
function nameOf({ key, kind, shared }: Row, namespace: string): string {
  const elsewhere = key.namespace && key.namespace !== namespace ? ` -n ${key.namespace}` : "";
  return `${kind.toLowerCase()}/${key.name}${elsewhere}${shared ? ` (${key.controller})` : ""}`;
}

function reasonOf({ last, runningSince }: Row, state: State, now: number): string {
  if (state !== "running") return last?.why.replace(/^Retrying: /, "") || (last?.state ?? "");
  return runningSince === undefined ? "" : `for ${formatSeconds(Math.floor((now - runningSince) / 1000))}`;
}

function nextOf({ last, runningSince }: Row, now: number): string {
  if (!last?.next) return "-";
  if (runningSince !== undefined) return "now";
  const seconds = Math.ceil((last.next.at - now) / 1000);
  return seconds > 0 ? `${last.next.exact ? "in" : "by"} ${formatSeconds(seconds)}` : "due";
}

/** Rounds up, so that an upper bound such as "by 5m" stays true. */
function formatSeconds(seconds: number): string {
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 600) return `${Math.floor(seconds / 60)}m${String(seconds % 60).padStart(2, "0")}s`;
  if (seconds <= 3 * 3600) return `${Math.ceil(seconds / 60)}m`;
  return seconds <= 2 * 86_400 ? `${Math.ceil(seconds / 3600)}h` : `${Math.ceil(seconds / 86_400)}d`;
}

/** Cuts text, coloured or not, to at most `columns` of a terminal. */
export function fit(text: string, columns: number, position: "middle" | "end" = "end"): string {
  // cli-truncate returns too wide a text when a cut falls inside a wide character.
  for (let asked = columns; asked > 0; asked--) {
    const cut = cliTruncate(text, asked, { position });
    if (stringWidth(cut) <= columns) return cut;
  }
  return "";
}
