// The addresses of a case's media, and requests for them.

import { withToken } from "../address.js";

export function mediaUrl(caseId, path) {
  return withToken(`/media/${encodeURIComponent(caseId)}/${path}`);
}

/** A small picture. With `within`, it may be a keyframe that many seconds away, for speed. */
export function thumbnailUrl(caseId, time, within = 0) {
  return mediaUrl(caseId, `thumbnail?${new URLSearchParams({ time, within })}`);
}

/** The response, or an Error whose message is for the user. */
export async function request(url, signal) {
  const response = await fetch(url, { signal }).catch((error) => {
    throw signal.aborted ? error : new Error("The viewer does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `The viewer could not read the video (${response.status}).`);
}

/** How to play the case. "plan" may cover only its opening, and "whole-plan" waits for all. */
export async function requestPlan(caseId, name, signal) {
  const plan = await (await request(mediaUrl(caseId, name), signal)).json();
  signal.throwIfAborted();
  return plan;
}

/** Resolves at the first of these events, and rejects once the signal is aborted. */
export function nextEvent(target, names, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const done = new AbortController();
    const listen = (source, name, settle) => {
      const listener = (event) => {
        done.abort();
        settle(event);
      };
      source.addEventListener(name, listener, { signal: done.signal });
    };
    for (const name of names) listen(target, name, resolve);
    listen(signal, "abort", () => reject(signal.reason));
  });
}
