/** One line on stderr, so that stdout holds only the tables. */
export function progress(line) {
  console.error(`[${(performance.now() / 1000).toFixed(0).padStart(4)} s] ${line}`);
}

/** Three significant digits, or all of a larger number's whole ones. */
export function figure(value) {
  return (Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3))).toLocaleString("en");
}

/** How one field of a sample is shown. */
export function column(title, field, unit = "") {
  return { title, show: (sample) => (sample[field] === undefined ? "-" : `${figure(sample[field])} ${unit}`.trim()) };
}

/** Prints a Markdown table whose first row is its heading. */
export function printTable(title, [heading, ...rows]) {
  const widths = heading.map((_, index) => Math.max(3, ...[heading, ...rows].map((row) => row[index].length)));
  const line = (cells) => `| ${cells.map((cell, index) => cell.padEnd(widths[index])).join(" | ")} |`;
  const rule = widths.map((width) => "-".repeat(width));
  console.log(`\n${title}\n\n${[heading, rule, ...rows].map(line).join("\n")}\n`);
}
