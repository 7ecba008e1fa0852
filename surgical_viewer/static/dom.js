/** Building the page. Nothing here parses HTML, so a user's text can only ever be text. */

/**
 * @param {string} id
 * @returns {any} The caller knows which kind of element it is.
 */
export const byId = (id) => document.getElementById(id);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string | false | null | undefined)[]} children Those that are false are left out.
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) if (child) made.append(child);
  return made;
}

/**
 * Leaves unchanged text alone, so that a screen reader does not repeat it and a selection stays.
 * @param {HTMLElement} target
 * @param {string} text
 */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Sets where something lies across its parent.
 * @template {HTMLElement} Placed
 * @param {Placed} target
 * @param {number} left As a share of the parent's width.
 * @param {number} [right]
 */
export function place(target, left, right) {
  target.style.left = `${100 * left}%`;
  if (right !== undefined) target.style.width = `${100 * (right - left)}%`;
  return target;
}

/**
 * A function that runs `draw` only if one of its arguments differs from the last call's.
 * @template {unknown[]} Inputs
 * @param {(...inputs: Inputs) => void} draw
 * @returns {(...inputs: Inputs) => void}
 */
export function whenChanged(draw) {
  /** @type {Inputs | null} */
  let last = null;
  return (...inputs) => {
    if (last?.every((input, index) => Object.is(input, inputs[index]))) return;
    last = inputs;
    draw(...inputs);
  };
}
