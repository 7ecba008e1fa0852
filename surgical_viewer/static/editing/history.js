/** Undo and redo. It holds this tab's edits, and not states, which others' edits are part of. */

const MOST_STEPS = 500;

/** @template Edit */
export class History {
  /**
   * @param {Edit[]} past
   * @param {Edit[]} future
   */
  constructor(past = [], future = []) {
    this.past = past;
    this.future = future;
  }

  get canUndo() {
    return this.past.length > 0;
  }

  get canRedo() {
    return this.future.length > 0;
  }

  /** @param {Edit} edit */
  push(edit) {
    this.past = [...this.past.slice(1 - MOST_STEPS), edit];
    this.future = [];
  }

  /** @param {-1 | 1} direction @returns {Edit | undefined} The edit to take back, or make again. */
  step(direction) {
    const [from, to] = direction < 0 ? [this.past, this.future] : [this.future, this.past];
    const edit = from.pop();
    if (edit) to.push(edit);
    return edit;
  }
}
