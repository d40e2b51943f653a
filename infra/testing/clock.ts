import { setAlarm } from "../../shared/util/alarm.ts";
import { type Duration, parseDuration } from "../../shared/util/duration.ts";
import { SetupError } from "../../shared/util/setup-error.ts";

/** What `ctx.now()` reads. It runs with real time, and can be moved ahead. Kubernetes' own clock does not move. */
export interface Clock {
  now(): Date;
  /** Moves it ahead. In a running app, the requeues and retries that fall due are woken. */
  advance(by: Duration): void;
}

interface Alarm {
  due: number;
  callback(): void;
  cancel?: () => void;
}

export class MovableClock implements Clock {
  /** Milliseconds ahead of real time. */
  lead = 0;
  readonly #alarms = new Set<Alarm>();

  now(): Date {
    return new Date(Date.now() + this.lead);
  }

  advance(by: Duration): void {
    const ms = parseDuration(by);
    if (ms === undefined || Number(by) < 0) {
      throw new SetupError(`clock.advance(${JSON.stringify(by)}): give a duration ahead, such as "5m" or 1500`);
    }
    this.lead += ms;
    for (const alarm of this.#alarms) this.#arm(alarm);
  }

  /** Calls `callback` once this clock has reached the epoch time `due`. Returns a function that cancels the alarm. */
  setAlarm(due: number, callback: () => void): () => void {
    const alarm: Alarm = { due, callback };
    this.#alarms.add(alarm);
    this.#arm(alarm);
    return () => {
      alarm.cancel?.();
      this.#alarms.delete(alarm);
    };
  }

  #arm(alarm: Alarm): void {
    alarm.cancel?.();
    alarm.cancel = setAlarm(alarm.due - this.lead, () => {
      this.#alarms.delete(alarm);
      alarm.callback();
    });
  }
}
