// Which frame a <video> has on the screen. Its currentTime cannot tell: it runs between frames,
// and after a seek it names the new time while the old frame is still shown.

// A frame that comes late after a seek comes within this long.
const QUIET_MS = 400;
const ROUNDING = 0.002;

export class Screen {
  /** The timestamp of the frame on the screen, on the video's own clock. */
  mediaTime = null;
  /** False from a seek until its frame is on the screen. */
  settled = false;
  #video;
  #frameSeconds;
  #onChange;
  #soughtAt = 0;
  #isFresh = false;
  #timer = null;

  constructor(video, frameSeconds, onChange, signal) {
    this.#video = video;
    this.#frameSeconds = frameSeconds;
    this.#onChange = onChange;
    const onFrame = (_, frame) => {
      callback = video.requestVideoFrameCallback(onFrame);
      this.mediaTime = frame.mediaTime;
      this.#isFresh = frame.presentationTime >= this.#soughtAt;
      this.#check();
    };
    let callback = video.requestVideoFrameCallback(onFrame);
    video.addEventListener("seeking", () => this.settled && this.expectSeek(), { signal });
    video.addEventListener("seeked", () => this.#check(), { signal });
    signal.addEventListener("abort", () => {
      video.cancelVideoFrameCallback(callback);
      clearTimeout(this.#timer);
    });
  }

  expectSeek() {
    clearTimeout(this.#timer);
    this.settled = this.#isFresh = false;
    this.#soughtAt = performance.now();
  }

  #check() {
    const video = this.#video;
    clearTimeout(this.#timer);
    if (!this.settled && !video.seeking && this.mediaTime !== null) {
      const age = video.currentTime - this.mediaTime;
      const coversPlayhead = -ROUNDING < age && age < this.#frameSeconds + ROUNDING;
      this.settled = this.#isFresh && (coversPlayhead || !video.paused);
      // A frame may last longer than usual, and a seek within it may bring no new one.
      if (!this.settled) this.#timer = setTimeout(() => this.#settleIfQuiet(), QUIET_MS);
    }
    this.#onChange();
  }

  // Frames are reported when the page is drawn, which a busy or hidden page puts off.
  #settleIfQuiet() {
    const timer = this.#timer;
    const soughtAt = this.#soughtAt;
    requestAnimationFrame(() => {
      if (timer !== this.#timer || soughtAt !== this.#soughtAt || this.#video.seeking) return;
      this.settled = true;
      this.#onChange();
    });
  }
}
