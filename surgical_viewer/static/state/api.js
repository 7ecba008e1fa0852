/**
 * Requests to the viewer's server, and the shapes of its replies.
 *
 * @typedef {import("../editing/segments.js").Segment} Segment
 *
 * @typedef {object} Row A case in the list.
 * @property {string} id
 * @property {string} name
 * @property {number} parts
 * @property {number | null} seconds
 * @property {string} footage Changes when its files do.
 * @property {"unread" | "queued" | "reading" | "read" | "failed"} state
 * @property {number} progress
 * @property {string} problem
 * @property {boolean} corrected
 * @property {boolean} reviewed
 * @property {[number, number, string | null][]} ribbon
 * @property {number | null} doubt The share that the model expects to have wrong.
 * @property {unknown} revision Of its corrections.
 * @property {unknown} version Changes with anything in its Detail.
 *
 * @typedef {object} Prediction
 * @property {(Segment & {confidence: number | null, note: string})[]} segments
 * @property {number[]} edges
 * @property {(number | null)[]} confidence From each edge to the next.
 * @property {Record<string, (number | null)[]>} instruments
 * @property {Record<string, Segment[]>} tracks The further tracks, by lane.
 * @property {Record<string, string[]>} track_labels Of the exclusive ones.
 * @property {Record<string, (number | null)[]>} chances Of the other lanes, but for instruments.
 * @property {boolean} calibrated
 * @property {number} look_ahead
 * @property {string[]} notices
 * @property {boolean} partial
 * @property {boolean} stale
 *
 * @typedef {{revision: unknown, reviewed: boolean, segments: Segment[] | null, tracks: Record<string, Segment[]>, guided: number | null}} Stored
 * @typedef {{start: number, end: number}} Stretch
 * @typedef {Row & {prediction: Prediction | null, outside: Stretch[] | null, corrections: Stored, answered: number}} Detail
 *
 * @typedef {object} Answer In a guided review.
 * @property {number} time
 * @property {string | null} label Null for "cannot tell".
 * @property {string | null} before The phase that ends there, if it is a boundary.
 * @property {boolean} confirmed
 *
 * @typedef {object} Outcome What follows from the answers.
 * @property {Segment[]} segments
 * @property {number | null} question
 * @property {number} expected_accuracy
 * @property {number} step
 * @property {string} without_pictures Why it goes by the order of the phases alone, if it does.
 *
 * @typedef {{content: string, seconds: number, answers: Answer[], outcome: Outcome | null, obstacle: string}} Guided
 *
 * @typedef {{source: string | null, descriptions: string, smooth: number, causal: boolean}} Settings
 *
 * @typedef {object} Session
 * @property {boolean} synthetic
 * @property {number} max_upload_mb
 * @property {string} labels_folder
 * @property {string[]} labels_notices
 * @property {string} labels_problem
 * @property {string[]} phases
 * @property {Record<string, string[]>} tracks The labels in use in each corrected lane.
 * @property {string[]} own_phases
 * @property {[string, string][]} renames Each old name with its new one. The list only grows.
 * @property {[string, string] | null} last_merge While it can be undone.
 * @property {string[]} sources
 * @property {Settings} settings
 * @property {boolean} search
 * @property {{questions: string[], referral: string, calibrated: boolean,
 *   clip_seconds: number | null} | null} ask
 *
 * @typedef {{accuracy: number, f1: number}} Scores
 * @typedef {Scores & {control: Scores & {name: string}, tested: string, warnings: string[], synthetic: boolean}} FitResult
 *
 * @typedef {object} Fit
 * @property {"idle" | "running" | "done" | "failed" | "cancelled"} state
 * @property {string} stage
 * @property {number | null} progress
 * @property {string} problem
 * @property {number} reviewed
 * @property {FitResult | null} result
 */

import { withToken } from "../address.js";

export const NO_ANSWER = "The viewer's server does not answer.";

/** Its message is a sentence for the user. */
export class Refusal extends Error {
  /**
   * @param {number} status 0 if the server was not reached.
   * @param {any} reply
   */
  constructor(status, reply) {
    super(reply?.error ?? (status ? `The viewer's server failed (${status}).` : NO_ANSWER));
    this.status = status;
    this.reply = reply;
  }
}

/**
 * The sentence of a Refusal. Any other error is a fault of the page, and is thrown again.
 * @param {unknown} error
 */
export function explain(error) {
  if (error instanceof Refusal) return error.message;
  throw error;
}

/** @param {string} id */
export const caseAddress = (id) => `/api/cases/${encodeURIComponent(id)}`;

/**
 * @param {"GET" | "PUT" | "PATCH" | "POST" | "DELETE"} method
 * @param {string} address
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function request(method, address, body) {
  const headers = { "Content-Type": "application/json" };
  const sent = body === undefined ? { method } : { method, headers, body: JSON.stringify(body) };
  const response = await fetch(withToken(address), sent).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (!response?.ok || !reply) throw new Refusal(response?.status ?? 0, reply);
  return reply;
}

/**
 * @param {File} file
 * @param {(share: number) => void} onProgress Which `fetch` cannot report.
 * @param {AbortSignal} signal
 * @returns {Promise<Row | null>} Null if it was cancelled.
 */
export function upload(file, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const sending = new XMLHttpRequest();
    sending.open("POST", withToken(`/api/uploads?name=${encodeURIComponent(file.name)}`));
    sending.responseType = "json";
    sending.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    sending.onabort = () => resolve(null);
    sending.onload = sending.onerror = () => {
      const { status, response } = sending;
      if (status >= 200 && status < 300) resolve(response);
      else reject(new Refusal(status, response));
    };
    signal.onabort = () => sending.abort();
    sending.send(file);
  });
}
