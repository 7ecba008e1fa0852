// The browser's own <video>, playing a case on the case's clock. Times are in seconds.
// Events: "open" once the duration is known, "time", "state", "ended", and "error" with a message
// as its detail.

import { requestPlan } from "./player/requests.js";
import { Source } from "./player/source.js";

export { thumbnailUrl } from "./player/requests.js";
export const SPEEDS = [0.25, 0.5, 1, 1.5, 2, 4, 8, 16];
// The server counts a frame as shown from this long before its timestamp, since files round those.
const ROUNDING = 0.0005;
// A seek to the very end would show no frame.
const BEFORE_END = 0.003;

export class Player extends EventTarget {
  caseId = null;
  /** Why the last try to play failed, until the next one begins. */
  problem = "";
  #video;
  #plan = null;
  #case = new AbortController();
  #source = null;
  #wantsToPlay = false;
  // The time of the last seek, until the video plays on from there.
  #sought = 0;
  #steps = Promise.resolve();
  #state = "";

  constructor(video) {
    super();
    this.#video = video;
    for (const name of ["timeupdate", "waiting", "playing", "ratechange", "volumechange"]) {
      video.addEventListener(name, () => this.#update());
    }
    // The keyboard's media keys and the browser's own controls go straight to the video.
    for (const name of ["play", "pause"]) {
      video.addEventListener(name, () => {
        if (this.#ready && !video.error) this.#wantsToPlay = !video.paused;
        this.#update();
      });
    }
    video.addEventListener("seeking", () => {
      if (this.#ready && Math.abs(this.#source.time - this.#target) > 0.01) this.#sought = null;
      this.#update();
    });
    video.addEventListener("ended", () => this.#ready && video.ended && this.#end());
  }

  get duration() { return this.#plan?.duration ?? 0; }
  get frameRate() { return this.#plan?.frame_rate ?? 0; }
  get hasSound() { return this.#plan?.has_sound ?? false; }
  get converted() { return this.#source?.converted ?? false; }
  get playing() { return this.#wantsToPlay; }
  get speed() { return this.#video.defaultPlaybackRate; }
  get muted() { return this.#video.muted; }
  set muted(muted) { this.#video.muted = muted; }
  get volume() { return this.#video.volume; }
  set volume(volume) { this.#video.volume = volume; }

  set speed(speed) {
    this.#video.playbackRate = this.#video.defaultPlaybackRate = speed;
  }

  get time() {
    return this.#sought ?? this.#clamp(this.#source.time);
  }

  /** The time of exactly the frame on the screen, or null while another is on its way. */
  get frameTime() {
    const time = this.#source?.frameTime ?? null;
    return time && this.#clamp(time - (this.#source.isRestamped ? ROUNDING : 0));
  }

  get waiting() {
    if (this.caseId === null || this.#failed) return false;
    const isStarved = this.#video.readyState < HTMLMediaElement.HAVE_FUTURE_DATA;
    return this.frameTime === null || (this.playing && isStarved);
  }

  /** True once its picture shows. False if it failed, or another case was opened meanwhile. */
  async open(caseId, { time = 0 } = {}) {
    this.close();
    this.caseId = caseId;
    this.#sought = time;
    const { signal } = this.#case;
    this.#update();
    try {
      this.#plan = await requestPlan(caseId, "plan", signal);
    } catch (error) {
      if (!signal.aborted) this.#fail(error.message);
      return false;
    }
    this.#sought = this.#clamp(this.#sought);
    const { native } = this.#plan;
    this.#load(!native || !this.#video.canPlayType(native.type));
    const shown = this.#settled();
    if (this.duration) this.dispatchEvent(new Event("open"));
    else this.#completePlan(signal);
    return shown;
  }

  /** Asks for the case again, at the same time. */
  reopen() {
    return this.open(this.caseId, { time: this.time });
  }

  close() {
    this.#case.abort();
    this.#case = new AbortController();
    this.#unload();
    this.caseId = this.#plan = null;
    this.#wantsToPlay = false;
    this.#sought = 0;
    this.#update();
  }

  seek(time) {
    if (this.caseId === null || Number.isNaN(time)) return;
    this.#sought = this.#clamp(time);
    if (this.#ready) this.#source.seek(this.#target);
    else if (this.#plan && this.#failed) this.#load(true);
    this.#update();
  }

  play() {
    if (this.caseId === null) return;
    if (this.#failed && !this.#plan) this.reopen();
    const isAtEnd = this.#video.ended || this.time >= this.#endTime - BEFORE_END;
    if (this.#plan && (isAtEnd || this.#failed)) this.seek(isAtEnd ? 0 : this.time);
    this.#wantsToPlay = !this.#failed;
    if (this.#ready) this.#playVideo();
    this.#update();
  }

  pause() {
    this.#wantsToPlay = false;
    this.#video.pause();
    this.#update();
  }

  toggle() {
    if (this.playing) this.pause();
    else this.play();
  }

  /** Pauses, and gives `frameTime` once it holds still. Null if the case failed or was closed. */
  async settledFrameTime() {
    const plan = this.#plan;
    this.pause();
    if (!(await this.#settled()) || plan !== this.#plan) return null;
    // A video that was playing may yet show one more frame. Seeking to this one prevents it.
    if (this.#sought === null) this.seek(this.#source.shownTime);
    return (await this.#settled()) ? this.frameTime : null;
  }

  /** Pauses and moves by so many frames. Steps wait for each other, so that none is lost. */
  step(frames) {
    const plan = this.#plan;
    this.pause();
    this.#steps = this.#steps.then(async () => {
      const shown = plan === this.#plan ? await this.settledFrameTime() : null;
      if (shown === null) return;
      const length = 1 / this.frameRate;
      if (this.#source.isRestamped) return this.seek(shown + frames * length);
      if (frames < 0) return this.seek(shown + (frames + 0.5) * length);
      // The playhead may be further on, in a frame that lasts longer than usual.
      const from = this.time > shown + length ? this.time : shown;
      return this.seek(from + frames * length + 2 * ROUNDING);
    });
    return this.#steps;
  }

  // An MPEG stream has to be read through to learn its length. Its opening plays meanwhile.
  async #completePlan(signal) {
    try {
      Object.assign(this.#plan, await requestPlan(this.caseId, "whole-plan", signal));
    } catch (error) {
      if (signal.aborted) return;
      this.#plan = null;
      return this.#fail(error.message);
    }
    if (this.#sought > this.duration) this.seek(this.duration);
    this.#update();
    this.dispatchEvent(new Event("open"));
  }

  get #failed() { return this.problem !== ""; }
  get #ready() { return this.#source?.ready ?? false; }
  get #endTime() { return this.duration || Infinity; }

  #clamp(time) {
    return Math.min(Math.max(time, 0), this.#endTime);
  }

  get #target() {
    return Math.max(Math.min(this.#sought + ROUNDING, this.#endTime - BEFORE_END), 0);
  }

  #playVideo() {
    this.#video.play().catch((error) => {
      // A browser may refuse to start sound until the user has touched the page.
      if (error.name === "NotAllowedError") this.pause();
    });
  }

  async #settled() {
    const plan = this.#plan;
    while (plan && plan === this.#plan && !this.#failed) {
      if (this.frameTime !== null) return true;
      await new Promise((resolve) => this.addEventListener("time", resolve, { once: true }));
    }
    return false;
  }

  #unload() {
    this.#source?.stop();
    this.#source = null;
    this.problem = "";
    this.#video.removeAttribute("src");
    this.#video.load();
  }

  #load(converted) {
    this.#sought = this.time;
    this.#unload();
    const source = new Source(this.#video, this.caseId, this.#plan, converted, () => this.time);
    this.#source = source;
    source.addEventListener("change", () => this.#update());
    source.addEventListener("error", (event) => {
      if (converted) this.#fail(event.detail);
      else this.#load(true);
    });
    source.addEventListener("ready", () => {
      if (this.#sought > 0) source.seek(this.#target);
      if (this.#wantsToPlay) this.#playVideo();
      this.#update();
    });
  }

  // The next seek or play tries again.
  #fail(message) {
    this.#sought = this.time;
    this.#source?.stop();
    this.problem = message;
    this.pause();
    this.dispatchEvent(new CustomEvent("error", { detail: message }));
  }

  #end() {
    this.pause();
    // A busy browser may have dropped the last frames.
    this.seek(this.duration);
    this.dispatchEvent(new Event("ended"));
  }

  #update() {
    const video = this.#video;
    if (this.frameTime !== null && !video.paused && !video.seeking) this.#sought = null;
    // The sound may go on after the last picture.
    if (this.#ready && !video.paused && this.time >= this.#endTime) return this.#end();
    this.#source?.followPlayhead();
    const state = String([this.playing, this.waiting, this.speed, this.muted, this.volume]);
    if (state !== this.#state) {
      this.#state = state;
      this.dispatchEvent(new Event("state"));
    }
    this.dispatchEvent(new Event("time"));
  }
}
