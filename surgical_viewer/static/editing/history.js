/** Undo and redo. */

const MOST_STEPS = 500;

/** @template State */
export class History {
  /** @type {State[]} */
  #past = [];
  /** @type {State[]} */
  #future = [];

  /** @param {State} present */
  constructor(present) {
    this.present = present;
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  /** @param {State} next */
  push(next) {
    this.#past = [...this.#past.slice(1 - MOST_STEPS), this.present];
    this.#future = [];
    this.present = next;
  }

  undo() {
    this.#step(this.#past, this.#future);
  }

  redo() {
    this.#step(this.#future, this.#past);
  }

  /**
   * @param {State[]} from
   * @param {State[]} to
   */
  #step(from, to) {
    if (!from.length) return;
    to.push(this.present);
    [this.present] = from.splice(-1);
  }
}
