// One try at showing a case in a <video>: as the file that it is, or converted.

import { mediaUrl, nextEvent } from "./requests.js";
import { Screen } from "./screen.js";
import { SegmentFeed } from "./segments.js";

/** Its times are the case's. Events: "ready", "change", and "error" with a message. */
export class Source extends EventTarget {
  /** Whether it can be sought and played. */
  ready = false;
  #video;
  #stop = new AbortController();
  #screen;
  #feed = null;
  // The timestamp that the browser gives the first picture.
  #origin = 0;

  /** `playhead` gives the time that is wanted. */
  constructor(video, caseId, plan, converted, playhead) {
    super();
    const { signal } = this.#stop;
    this.#video = video;
    this.#screen = new Screen(video, 1 / plan.frame_rate, () => this.#tell("change"), signal);
    if (converted) this.#feed = new SegmentFeed(video, caseId, plan, playhead, signal);
    const refuse = (error) => this.#tell("error", `This browser cannot play it. ${error.message}`);
    video.addEventListener("error", () => video.error && refuse(video.error), { signal });
    (converted ? this.#loadSegments() : this.#loadFile(caseId, plan.native.shape)).then(() => {
      this.ready = !signal.aborted;
      this.#tell("ready");
    }, refuse);
  }

  get converted() {
    return this.#feed !== null;
  }

  get time() {
    return this.#video.currentTime - this.#origin;
  }

  /** When the frame on the screen came on, or null while another is on its way. */
  get frameTime() {
    if (!this.ready || !this.#screen.settled) return null;
    const { mediaTime } = this.#screen;
    return this.#feed ? this.#feed.frameTime(mediaTime) : mediaTime - this.#origin;
  }

  /** After a seek, Firefox gives the frame the time that was sought in place of its own. */
  get isRestamped() {
    const { currentTime, paused } = this.#video;
    return paused && Math.abs(this.#screen.mediaTime - currentTime) < 1e-5;
  }

  /** A time to seek to for the frame on the screen. In damage it is later than `frameTime`. */
  get shownTime() {
    return this.#screen.mediaTime - this.#origin;
  }

  seek(time) {
    this.#screen.expectSeek();
    this.#video.currentTime = time + this.#origin;
  }

  followPlayhead() {
    this.#feed?.follow();
  }

  /** Drops all that it was doing. The last picture stays. */
  stop() {
    this.ready = false;
    this.#stop.abort();
  }

  #tell(name, detail) {
    if (!this.#stop.signal.aborted) this.dispatchEvent(new CustomEvent(name, { detail }));
  }

  async #loadFile(caseId, shape) {
    const video = this.#video;
    video.preload = "auto";
    video.src = mediaUrl(caseId, "file");
    await nextEvent(video, ["loadedmetadata"], this.#stop.signal);
    // A browser that lacks the picture's codec may play the sound alone.
    const misshapen = Math.abs(video.videoWidth / video.videoHeight / shape - 1);
    if (!(misshapen < 0.02)) throw new Error("It would show another picture.");
    // Browsers differ in where they start the clock of a file whose first picture is not at 0.
    while (this.#screen.mediaTime === null) await nextEvent(this, ["change"], this.#stop.signal);
    this.#origin = this.#screen.mediaTime;
  }

  async #loadSegments() {
    this.#feed.addEventListener("error", (event) => this.#tell("error", event.detail));
    await this.#feed.start();
    await nextEvent(this.#video, ["loadedmetadata"], this.#stop.signal);
  }
}
