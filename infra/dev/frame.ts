import { sep } from "node:path";
import stringWidth from "string-width";
import wrapAnsi from "wrap-ansi";
import { printable } from "../../shared/util/text.ts";
import { paint } from "../terminal/paint.ts";
import type { Row } from "./rows.ts";
import { fit, renderTable, type Size } from "./table.ts";

export interface View {
  /** Says which cluster this is. */
  title: string;
  /** A one-line warning about the cluster. */
  caution: string;
  /** The default namespace, which rows do not name. */
  namespace: string;
  problems: string[];
  rows: Row[];
  /** Safe for a terminal already. The newest is last. */
  lines: string[];
  /** Whether keys can be pressed. */
  keys: boolean;
}

export interface Frame {
  /** One line, which the terminal must wrap by itself so that it can be copied whole. */
  title: string;
  titleRows: number;
  /** The rows below it. None is wider than the terminal. */
  body: string[];
}

/** All that the screen shows, for a terminal of any size. */
export function renderFrame(view: View, { columns, rows }: Size, now: number): Frame {
  const whole = printable(view.title);
  const needed = wrapAnsi(whole, columns, { hard: true, wordWrap: false, trim: false }).split("\n").length;
  const titleFits = needed < rows;
  const title = titleFits ? whole : fit(whole, columns);
  const titleRows = titleFits ? needed : 1;

  const height = rows - titleRows;
  const caution = height >= 10 ? [paint("dim", view.caution)] : [];
  const problemRows = Math.max(Math.floor(height / 2), Math.min(height - 1, 4));
  const problems = renderProblems(view, { columns, rows: problemRows });
  const left = height - caution.length - problems.length - 1;
  const tableRows = Math.max(Math.ceil(left * 0.6), Math.min(left, 5), 0);
  const table = renderTable(view.rows, view.namespace, { columns, rows: tableRows }, now);
  const room = left - table.length;
  const lines = room > 0 ? view.lines.slice(-room) : [];

  const keys = view.keys ? "── l: whole log ── Ctrl-C: stop " : "── Ctrl-C: stop ";
  const rule = paint("dim", keys + "─".repeat(Math.max(columns - stringWidth(keys), 0)));
  const body = [...caution, ...problems, ...table, rule, ...lines].slice(0, height);
  return { title, titleRows, body: body.map((line) => fit(line, columns)) };
}

function renderProblems({ problems, keys }: View, { columns, rows }: Size): string[] {
  const here = process.cwd() + sep;
  const lines = problems
    .flatMap((problem) => problem.split("\n"))
    .slice(0, rows + 1)
    .map((line) => (line.startsWith(here) ? line.slice(here.length) : line))
    .map((line) => printable(line.slice(0, columns * rows + 1)))
    .flatMap((line) => wrapAnsi(line, columns, { hard: true }).split("\n"));
  const more = keys ? "… press l for the rest" : "… the rest is printed on exit";
  const shown = lines.length > rows ? [...lines.slice(0, Math.max(rows - 1, 0)), more] : lines;
  return shown.map((line) => paint("red", line));
}
