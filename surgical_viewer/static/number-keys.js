/** A phase's number, typed as one digit or several. */

const NEXT_DIGIT_MS = 800;

/**
 * By its place on the keyboard, since Shift and the layout change what it types.
 * @param {KeyboardEvent} event
 */
export const digitOf = ({ code, key }) => /^Digit(\d)$/.exec(code)?.[1] ?? /^\d$/.exec(key)?.[0];

export class NumberKeys {
  /** @type {{digits: string, act: (label: string) => void} | null} */
  #typed = null;
  #timer = 0;

  /** @param {() => string[]} labels */
  constructor(labels) {
    this.labels = labels;
    addEventListener("pointerdown", () => this.finish(), true);
  }

  /** Whether it waits to see if another digit follows. */
  get waiting() {
    return this.#typed !== null;
  }

  /**
   * It acts at once, unless a further digit could give another phase's number.
   * @param {string} digit
   * @param {(label: string) => void} [act] The first digit's counts.
   */
  type(digit, act = () => {}) {
    clearTimeout(this.#timer);
    const digits = (this.#typed?.digits ?? "") + digit;
    this.#typed = { act, ...this.#typed, digits };
    if (10 * Number(digits) > this.labels().length) this.finish();
    else this.#timer = setTimeout(() => this.finish(), NEXT_DIGIT_MS);
  }

  finish() {
    const typed = this.#typed;
    clearTimeout(this.#timer);
    this.#typed = null;
    const label = typed && this.labels()[Number(typed.digits) - 1];
    if (label) typed.act(label);
  }
}
