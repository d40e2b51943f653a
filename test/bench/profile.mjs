import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { SourceMap } from "node:module";
import { pathToFileURL } from "node:url";
import { figure, printTable, progress } from "./print.mjs";

const SHOWN = 20;

/** Points a minified bundle's CPU profile at the sources, and prints the functions with the most time of their own. */
export function summarize({ file, bundle }) {
  if (!existsSync(file)) return progress(`${file} was not written`);
  const profile = JSON.parse(readFileSync(file, "utf8"));
  const map = new SourceMap(JSON.parse(readFileSync(`${bundle}.map`, "utf8")));
  const places = new Map();
  for (const { id, callFrame: frame } of profile.nodes) {
    const entry = frame.url === pathToFileURL(bundle).href ? map.findEntry(frame.lineNumber, frame.columnNumber) : {};
    if (entry.originalSource) {
      // A frame points at the parameters, and the name is just before them.
      const column = frame.columnNumber - frame.functionName.length;
      const named = map.findEntry(frame.lineNumber, column);
      if (frame.functionName && named.generatedColumn === column) frame.functionName = named.name ?? frame.functionName;
      frame.url = entry.originalSource.replace(/^.*\/(node_modules|dist)\//, "");
      [frame.lineNumber, frame.columnNumber] = [entry.originalLine, entry.originalColumn];
    }
    places.set(id, `${frame.functionName} ${frame.url && `${frame.url}:${frame.lineNumber + 1}`}`.trim());
  }
  writeFileSync(file, JSON.stringify(profile));

  const counts = new Map();
  const busy = profile.samples.map((id) => places.get(id)).filter((place) => place !== "(idle)");
  for (const place of busy) counts.set(place, (counts.get(place) ?? 0) + 1);
  const top = [...counts].sort((a, b) => b[1] - a[1]).slice(0, SHOWN);
  const rows = top.map(([place, count]) => [`${figure((100 * count) / busy.length)}%`, place]);
  printTable(file, [["Busy samples", "Function"], ...rows]);
}
