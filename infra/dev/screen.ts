import { spawnSync } from "node:child_process";
import type { Frame } from "./frame.ts";
import type { Size } from "./table.ts";

/** These switch to and from the alternate screen, and hide and show the cursor. */
const ENTER = "\x1b[?1049h\x1b[?25l";
const LEAVE = "\x1b[?25h\x1b[?1049l";
/** A terminal that supports synchronized output draws everything between these two at once. */
const BEGIN_UPDATE = "\x1b[?2026h";
const END_UPDATE = "\x1b[?2026l";
const NO_WRAP = "\x1b[?7l";
const WRAP = "\x1b[?7h";
const CTRL_C = "\x03";
const CTRL_L = "\x0c";
const CTRL_Z = "\x1a";
const CTRL_BACKSLASH = "\x1c";
const REDRAW_INTERVAL = 200;

export interface ScreenOptions {
  render(size: Size): Frame;
  /** Called when the terminal is back to its ordinary screen. `byKey` is whether the user asked for that. */
  onHide(byKey: boolean): void;
}

/** Whether stdout is a terminal that we may take over. */
export function hasScreen(): boolean {
  return process.stdout.isTTY && process.env.TERM !== "dumb" && inForeground();
}

/** A background job would draw over the shell, and be stopped for reading keys. Node cannot tell, but ps can. */
function inForeground(): boolean {
  const { stdout } = spawnSync("ps", ["-o", "pgid=,tpgid=", "-p", `${process.pid}`], { encoding: "utf8" });
  const [ours = 0, foreground = 0] = (stdout ?? "").trim().split(/\s+/).map(Number);
  return !(foreground > 0 && foreground !== ours);
}

/**
 * The terminal's alternate screen, and its keys. Only rows that have changed are drawn, five times a second at
 * most.
 */
export class Screen {
  visible = false;
  readonly #options: ScreenOptions;
  readonly #timer = setInterval(() => this.#draw(), REDRAW_INTERVAL);
  #drawn: Frame | undefined;
  #closed = false;

  constructor(options: ScreenOptions) {
    this.#options = options;
    process.on("exit", () => this.close());
    process.on("SIGTSTP", this.#suspend);
    process.on("SIGCONT", () => this.#open());
    process.stdout.on("resize", () => this.#invalidate());
    if (process.stdin.isTTY) {
      // A read error can be ignored: a terminal that has closed also sends SIGHUP, which stops the command.
      process.stdin.on("error", () => {});
      process.stdin.setEncoding("utf8").on("data", (keys: string) => this.#onKeys(keys));
    }
    this.#open();
  }

  /** Gives the terminal back as it was. */
  close(): void {
    this.#closed = true;
    clearInterval(this.#timer);
    this.#release();
  }

  #open(): void {
    if (this.#closed || !inForeground()) return;
    if (process.stdin.isTTY) process.stdin.setRawMode(true).resume();
    this.#show();
  }

  #release(): void {
    this.#hide(false);
    if (process.stdin.isRaw) process.stdin.setRawMode(false).pause();
  }

  /** Stops the whole job, npm included, as the terminal would. The system ignores this if no shell could resume it. */
  readonly #suspend = (): void => {
    this.#release();
    process.off("SIGTSTP", this.#suspend).kill(0, "SIGTSTP");
    process.on("SIGTSTP", this.#suspend);
    this.#open();
  };

  #onKeys(keys: string): void {
    if (keys.includes(CTRL_C) || keys.includes(CTRL_BACKSLASH)) process.kill(process.pid, "SIGINT");
    else if (keys.includes(CTRL_Z)) this.#suspend();
    else if (keys === CTRL_L) this.#invalidate();
    else if (keys === "l" && this.visible) this.#hide(true);
    else if (keys === "l") this.#show();
  }

  #show(): void {
    if (!this.visible) process.stdout.write(ENTER);
    this.visible = true;
    this.#invalidate();
    this.#draw();
  }

  #hide(byKey: boolean): void {
    if (!this.visible) return;
    this.visible = false;
    process.stdout.write(LEAVE);
    this.#options.onHide(byKey);
  }

  #invalidate(): void {
    this.#drawn = undefined;
  }

  #draw(): void {
    if (!this.visible || process.stdout.writableNeedDrain) return;
    const frame = this.#options.render({ columns: process.stdout.columns || 80, rows: process.stdout.rows || 24 });
    const start = this.#drawn ? "" : `\x1b[H\x1b[J${frame.title}`;
    const before = this.#drawn?.body ?? [];
    const rows = Array.from({ length: Math.max(frame.body.length, before.length) }, (_, index) => {
      const line = frame.body[index] ?? "";
      return line === (before[index] ?? "") ? "" : `\x1b[${frame.titleRows + index + 1}H\x1b[2K${line}`;
    }).join("");
    this.#drawn = frame;
    // With wrapping off, a character that this terminal draws wider than we think spoils no other row.
    if (start || rows) process.stdout.write(BEGIN_UPDATE + start + NO_WRAP + rows + WRAP + END_UPDATE);
  }
}
