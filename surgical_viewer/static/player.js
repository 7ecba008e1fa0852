// The browser's own <video>, playing a case on the case's clock. Times are in seconds.
// Events: "open", "time", "state", "ended", and "error" with a message as its detail.

import { mediaUrl, nextEvent, request } from "./player-requests.js";
import { Screen } from "./player-screen.js";
import { SegmentFeed } from "./player-segments.js";

export const SPEEDS = [0.25, 0.5, 1, 1.5, 2, 4, 8, 16];
// The server counts a frame as shown from this long before its timestamp, since files round those.
const ROUNDING = 0.0005;
// A seek to the very end would show no frame.
const BEFORE_END = 0.003;

/** A small picture. With `within`, it may be a keyframe that many seconds away, which is quicker. */
export function thumbnailUrl(caseId, time, within = 0) {
  return mediaUrl(caseId, `thumbnail?${new URLSearchParams({ time, within })}`);
}

export function frameUrl(caseId, time) {
  return mediaUrl(caseId, `frame?${new URLSearchParams({ time })}`);
}

export class Player extends EventTarget {
  caseId = null;
  #video;
  #plan = null;
  // Aborting it stops all that belongs to the source: the file, or else its conversion.
  #source = new AbortController();
  #screen = null;
  #feed = null;
  // The timestamp that the browser gives the first picture.
  #origin = 0;
  #ready = false;
  #failed = false;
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
      const isOurs = Math.abs(video.currentTime - this.#onVideoClock(this.#sought ?? 0)) < 0.01;
      if (this.#ready && !isOurs) this.#sought = null;
      this.#update();
    });
    video.addEventListener("ended", () => this.#ready && video.ended && this.#end());
  }

  get duration() { return this.#plan?.duration ?? 0; }
  get frameRate() { return this.#plan?.frame_rate ?? 0; }
  get hasSound() { return this.#plan?.has_sound ?? false; }
  get converted() { return this.#feed !== null; }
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
    return this.#sought ?? this.#clamp(this.#video.currentTime - this.#origin);
  }

  /** The time of exactly the frame on the screen, or null while another is on its way. */
  get frameTime() {
    if (!this.#ready || !this.#screen.settled) return null;
    const { mediaTime } = this.#screen;
    return this.#clamp(this.#feed ? this.#feed.frameTime(mediaTime) : mediaTime - this.#origin);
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
    const { signal } = this.#source;
    this.#update();
    try {
      const plan = await (await request(mediaUrl(caseId, "plan"), signal)).json();
      signal.throwIfAborted();
      this.#plan = plan;
    } catch (error) {
      if (!signal.aborted) this.#fail(error.message);
      return false;
    }
    this.#sought = this.#clamp(this.#sought);
    const { native } = this.#plan;
    this.#load(Boolean(native && this.#video.canPlayType(native.type)));
    const shown = this.#settled();
    this.dispatchEvent(new Event("open"));
    return shown;
  }

  close() {
    this.#unload();
    this.caseId = this.#plan = null;
    this.#wantsToPlay = false;
    this.#sought = 0;
    this.#update();
  }

  seek(time) {
    if (this.caseId === null || Number.isNaN(time)) return;
    this.#sought = this.#plan ? this.#clamp(time) : Math.max(time, 0);
    if (this.#ready) this.#moveVideo();
    else if (this.#plan && this.#failed) this.#load(false);
    this.#update();
  }

  play() {
    if (this.caseId === null) return;
    const isAtEnd = this.#video.ended || this.time >= this.duration - BEFORE_END;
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
    if (this.#sought === null) this.seek(this.#screen.mediaTime - this.#origin);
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
      if (frames < 0) return this.seek(shown + (frames + 0.5) * length);
      // The playhead may be further on, in a frame that lasts longer than usual.
      const from = this.time > shown + length ? this.time : shown;
      return this.seek(from + frames * length + 2 * ROUNDING);
    });
    return this.#steps;
  }

  #clamp(time) {
    return Math.min(Math.max(time, 0), this.duration);
  }

  #onVideoClock(time) {
    return Math.max(Math.min(time + ROUNDING, this.duration - BEFORE_END), 0) + this.#origin;
  }

  #moveVideo() {
    this.#screen.expectSeek();
    this.#video.currentTime = this.#onVideoClock(this.#sought);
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
    this.#source.abort();
    this.#source = new AbortController();
    this.#screen = this.#feed = null;
    this.#ready = this.#failed = false;
    this.#origin = 0;
    this.#video.removeAttribute("src");
    this.#video.load();
  }

  async #load(asItIs) {
    this.#sought = this.time;
    this.#unload();
    const video = this.#video;
    const { signal } = this.#source;
    const giveUp = (message) => {
      if (signal.aborted) return;
      if (asItIs) return this.#load(false);
      return this.#fail(`This browser cannot play the video. ${message}`);
    };
    video.addEventListener("error", () => giveUp(video.error?.message ?? ""), { signal });
    try {
      this.#screen = new Screen(video, 1 / this.frameRate, () => this.#update(), signal);
      await (asItIs ? this.#loadFile(signal) : this.#loadSegments(signal));
    } catch (error) {
      return giveUp(error.message);
    }
    this.#ready = true;
    if (this.#sought > 0) this.#moveVideo();
    if (this.#wantsToPlay) this.#playVideo();
    this.#update();
  }

  async #loadFile(signal) {
    const video = this.#video;
    video.preload = "auto";
    video.src = mediaUrl(this.caseId, "file");
    await nextEvent(video, ["loadedmetadata"], signal);
    // A browser that lacks the picture's codec may play the sound alone.
    const misshapen = Math.abs(video.videoWidth / video.videoHeight / this.#plan.native.shape - 1);
    if (!(misshapen < 0.02)) throw new Error("It would show another picture.");
    // Browsers differ in where they start the clock of a file whose first picture is not at 0.
    while (this.#screen.mediaTime === null) await nextEvent(this, ["time"], signal);
    this.#origin = this.#screen.mediaTime;
  }

  async #loadSegments(signal) {
    this.#feed = new SegmentFeed(this.#video, this.caseId, this.#plan, () => this.time, signal);
    this.#feed.addEventListener("error", (event) => this.#fail(event.detail));
    await this.#feed.start();
    await nextEvent(this.#video, ["loadedmetadata"], signal);
  }

  // The next seek or play tries again.
  #fail(message) {
    this.#sought = this.time;
    this.#source.abort();
    this.#ready = false;
    this.#failed = true;
    this.pause();
    this.dispatchEvent(new CustomEvent("error", { detail: message }));
  }

  #end() {
    this.#sought = this.duration;
    this.pause();
    this.dispatchEvent(new Event("ended"));
  }

  #update() {
    const video = this.#video;
    if (this.frameTime !== null && !video.paused && !video.seeking) this.#sought = null;
    // The sound may go on after the last picture.
    if (this.#ready && !video.paused && this.time >= this.duration) return this.#end();
    this.#feed?.follow();
    const state = String([this.playing, this.waiting, this.speed, this.muted, this.volume]);
    if (state !== this.#state) {
      this.#state = state;
      this.dispatchEvent(new Event("state"));
    }
    this.dispatchEvent(new Event("time"));
  }
}
