/** What the server knows of all cases, kept up to date by asking it what has changed. */

import { explain, request } from "./api.js";

const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 1000;

/**
 * Fires "change" after every poll, and "restart" first if the server is a new one.
 * A property keeps its identity until its content changes.
 */
export class Archive extends EventTarget {
  /** @type {Map<string, import("./api.js").Row>} By id, in the list's order. */
  cases = new Map();
  /** @type {string[]} Of the cases. */
  names = [];
  /** @type {import("./api.js").Session} Known after the first successful poll. */
  session = /** @type {any} */ (null);
  /** @type {import("./api.js").Fit} Likewise. */
  fit = /** @type {any} */ (null);
  /** How many cases are queued or being read. */
  waiting = 0;
  /** Why the last poll failed. */
  problem = "";

  #since = "";
  #timer = 0;
  #polls = Promise.resolve();

  /** Resolves once this holds all that had happened at the call. Polls never overlap. */
  refresh() {
    this.#polls = this.#polls.then(() => this.#poll());
    return this.#polls;
  }

  /**
   * Asks the server to do something, and then learns what came of it.
   * @param {Parameters<typeof request>} asked
   * @returns {Promise<string>} Why it refused, or "".
   */
  async command(...asked) {
    const problem = await request(...asked).then(() => "", explain);
    await this.refresh();
    return problem;
  }

  async #poll() {
    clearTimeout(this.#timer);
    try {
      this.#take(await request("GET", `/api/state${this.#since}`));
      this.problem = "";
    } catch (error) {
      this.problem = explain(error);
    }
    const busy = !this.problem && (this.waiting || this.fit.state === "running");
    this.#timer = setTimeout(() => this.refresh(), busy ? BUSY_POLL_MS : IDLE_POLL_MS);
    this.dispatchEvent(new Event("change"));
  }

  /** @param {any} state */
  #take({ token, whole, cases, session, fit, waiting }) {
    this.#since = `?since=${encodeURIComponent(token)}`;
    if (whole) this.dispatchEvent(new Event("restart"));
    if (whole || cases.length) {
      this.cases = new Map(whole ? [] : this.cases);
      for (const row of cases) this.cases.set(row.id, row);
      const names = [...this.cases.values()].map(({ name }) => name);
      this.names = keepIfEqual(this.names, names);
    }
    this.session = keepIfEqual(this.session, session);
    this.fit = keepIfEqual(this.fit, fit);
    this.waiting = waiting;
  }
}

/**
 * @template Value
 * @param {Value} old
 * @param {Value} fresh
 */
export const keepIfEqual = (old, fresh) =>
  JSON.stringify(old) === JSON.stringify(fresh) ? old : fresh;
