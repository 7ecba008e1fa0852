// Feeds a <video> with the converted segments round its playhead, and forgets the others.

import { mediaUrl, nextEvent, request } from "./requests.js";

// Counted in segments, of about two seconds each.
const AHEAD_WHEN_PAUSED = 3;
const AHEAD_WHEN_PLAYING = 6;
const KEPT = 12;
// A browser seeks only within the duration, and takes an infinite one for a live stream.
const UNKNOWN_DURATION = 1e7;
// Browsers round times to microseconds.
const ROUNDING = 1e-4;

export class SegmentFeed extends EventTarget {
  #video;
  #caseId;
  #plan;
  #signal;
  #playhead;
  #source = new MediaSource();
  #buffer = null;
  #codecs;
  #loading = null;
  // For each segment in the buffer, the time at which its first picture really began.
  #firstStarts = new Map();

  /**
   * `playhead` gives the time that is wanted. The feed works until `signal` is aborted.
   * A plan without a duration covers the case's opening, and is completed in place later.
   */
  constructor(video, caseId, plan, playhead, signal) {
    super();
    this.#video = video;
    this.#caseId = caseId;
    this.#plan = plan;
    this.#playhead = playhead;
    this.#signal = signal;
  }

  /** Resolves once the video can be sought. A later failure ends the feed with an "error" event. */
  async start() {
    this.#codecs = this.#plan.codecs.find(({ type }) => MediaSource.isTypeSupported(type));
    if (!this.#codecs) throw new Error("This browser plays neither H.264 nor VP9. Use another.");
    const url = URL.createObjectURL(this.#source);
    this.#video.src = url;
    await nextEvent(this.#source, ["sourceopen"], this.#signal).finally(() => {
      URL.revokeObjectURL(url);
    });
    this.#buffer = this.#source.addSourceBuffer(this.#codecs.type);
    this.#feed();
  }

  /** Call it whenever the playhead has moved. A segment that is no longer next is abandoned. */
  follow() {
    if (this.#loading && this.#loading.number !== this.#missing()) this.#loading.stop.abort();
    this.dispatchEvent(new Event("moved"));
  }

  /** Each segment begins by repeating the picture then on screen. This gives that one's time. */
  frameTime(mediaTime) {
    const number = Math.round(mediaTime / this.#plan.segment_seconds);
    const isFirst = Math.abs(mediaTime - this.#startOf(number)) < ROUNDING;
    // Rounded down by ever so little, the first picture of a file would fall in the file before.
    return ((isFirst ? this.#firstStarts.get(number) : null) ?? mediaTime) + ROUNDING / 10;
  }

  #startOf(number) {
    const { duration, segments, segment_seconds: length } = this.#plan;
    return duration && number >= segments ? duration : number * length;
  }

  #current() {
    const number = Math.floor(this.#playhead() / this.#plan.segment_seconds);
    return this.#plan.duration ? Math.min(number, this.#plan.segments - 1) : number;
  }

  // The browser may drop a segment by itself when it is short of memory.
  #has(number) {
    const middle = (this.#startOf(number) + this.#startOf(number + 1)) / 2;
    const ranges = this.#buffer.buffered;
    for (let index = 0; index < ranges.length; index++) {
      if (ranges.start(index) <= middle && middle <= ranges.end(index)) return true;
    }
    return false;
  }

  #missing() {
    const first = this.#current();
    const ahead = this.#video.paused ? AHEAD_WHEN_PAUSED : AHEAD_WHEN_PLAYING;
    for (let number = first; number < Math.min(first + ahead, this.#plan.segments); number++) {
      if (!this.#firstStarts.has(number) || !this.#has(number)) return number;
    }
    return null;
  }

  async #change(begin) {
    begin();
    const event = await nextEvent(this.#buffer, ["updateend", "error"], this.#signal);
    if (event.type === "error") throw new Error("The browser refused the converted video.");
  }

  async #forgetFarSegments() {
    for (const number of this.#firstStarts.keys()) {
      if (Math.abs(number - this.#current()) <= KEPT) continue;
      this.#firstStarts.delete(number);
      const start = Math.max(this.#startOf(number) - ROUNDING, 0);
      await this.#change(() => this.#buffer.remove(start, this.#startOf(number + 1) - ROUNDING));
    }
  }

  async #load(number, stop) {
    const query = `codecs=${this.#codecs.name}${this.#plan.duration ? "" : "&opening"}`;
    const url = mediaUrl(this.#caseId, `segments/${number}?${query}`);
    const response = await request(url, AbortSignal.any([this.#signal, stop.signal]));
    const data = await response.arrayBuffer();
    this.#loading = null;
    await this.#forgetFarSegments();
    this.#firstStarts.set(number, Number(response.headers.get("First-Picture-Time")));
    await this.#change(() => this.#buffer.appendBuffer(data));
    if (!this.#has(number)) throw new Error("The browser did not keep the converted video.");
    // Any change to the buffer takes this back, and without it the video would wait at its end.
    if (this.#plan.duration && this.#has(this.#plan.segments - 1)) this.#source.endOfStream();
  }

  async #feed() {
    let failed = null;
    let duration = null;
    while (!this.#signal.aborted) {
      const planned = this.#plan.duration ?? UNKNOWN_DURATION;
      if (duration !== planned) {
        duration = planned;
        this.#source.duration = duration;
      }
      const number = this.#missing();
      // A segment that failed ahead of the playhead is reported when the playhead gets there.
      if (number === null || (number === failed && !this.#needs(number))) {
        await nextEvent(this, ["moved"], this.#signal).catch(() => {});
        continue;
      }
      const stop = new AbortController();
      this.#loading = { number, stop };
      try {
        await this.#load(number, stop);
      } catch (error) {
        this.#loading = null;
        if (stop.signal.aborted || this.#signal.aborted) continue;
        failed = number;
        if (!this.#needs(number)) continue;
        this.dispatchEvent(new CustomEvent("error", { detail: error.message }));
        return;
      }
    }
  }

  #needs(number) {
    const isStarved = this.#video.readyState < HTMLMediaElement.HAVE_FUTURE_DATA;
    return number === this.#current() || (isStarved && !this.#video.paused && !this.#video.seeking);
  }
}
