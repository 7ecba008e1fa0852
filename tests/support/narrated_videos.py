"""Small videos with sound, speech and transcripts, made on the spot."""

import io
import shutil
import subprocess
import wave

import av
import numpy as np
import pytest

RATE = 16_000
SENTENCES = (
    "The liver is lifted with a soft retractor so that we can see the stomach and the spleen.",
    "We divide the adhesions with scissors and control a small bleeding vessel with the hook.",
    "A second port is placed under direct vision, and the small bowel is moved out of the pelvis.",
    "The base of the appendix is tied with a loop before the specimen goes into a plastic bag.",
    "Now the needle passes through both edges of the wound and the first knot is pulled tight.",
    "Warm saline washes the whole cavity, and suction clears the fluid from above the kidney.",
    "A flat mesh covers the hernia with a wide margin and is fixed there by several tacks.",
    "Finally a drain is left beside the pancreas while the gas escapes through an open valve.",
)


def speak(text, voice="en-us"):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    command = ["espeak-ng", "-v", voice, "-s", "135", "--stdout", text]
    with wave.open(io.BytesIO(subprocess.check_output(command))) as sound:
        samples = np.frombuffer(sound.readframes(10**8), np.int16) / 2**15
        step = sound.getframerate() / RATE
    return np.interp(np.arange(0, len(samples), step), np.arange(len(samples)), samples)


def mix(seconds, sounds=()):
    """Silence with each of `sounds`, given as {second: samples}, laid over it."""
    track = np.zeros(round(seconds * RATE), np.float32)
    for second, samples in dict(sounds).items():
        room = track[round(second * RATE) :][: len(samples)]
        room += samples[: len(room)]
    return track


def tone(seconds, hertz=440):
    return 0.2 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * RATE)) / RATE)


def music(seconds, seed=0):
    """Plucked chords over a drum."""
    rng, beats = np.random.default_rng(seed), {}
    for beat in range(2 * seconds):
        notes = 220 * 2 ** (rng.choice([0, 2, 4, 7, 9, 12, 16], 3) / 12)
        chord = sum(tone(0.5, note * k) / (3 * k) for note in notes for k in (1, 2, 3))
        beats[beat / 2] = chord * np.exp(-np.linspace(0, 2, RATE // 2))
        beats[beat / 2][:800] += rng.normal(0, 0.05, 800)
    return mix(seconds, beats)


def write_narrated(path, seconds, *, seed=0, sound=None, sound_from=0, crf=23, scale=1, title=""):
    """Coloured tiles that depend on `seed`, at 2 fps. Without `sound` there is no audio track."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    with av.open(str(path), "w") as container:
        container.metadata["title"] = title
        options = {"crf": str(crf), "preset": "ultrafast", "threads": "1"}
        video = container.add_stream("libx264", rate=2, options=options)
        video.width, video.height = 64 * scale, 48 * scale
        # PyAV 19's default coder never finishes a pure tone at this rate.
        aac = {"rate": RATE, "layout": "mono", "options": {"aac_coder": "twoloop"}}
        audio = None if sound is None else container.add_stream("aac", **aac)
        for _ in range(round(2 * seconds)):
            tiles = rng.integers(0, 256, (3, 4, 3), np.uint8)
            picture = tiles.repeat(16 * scale, 0).repeat(16 * scale, 1)
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(video.encode())
        if audio:
            frame = av.AudioFrame.from_ndarray(sound.astype(np.float32)[None], "fltp", "mono")
            frame.sample_rate, frame.pts = RATE, round(sound_from * RATE)
            container.mux(audio.encode(frame))
            container.mux(audio.encode())
    return path


def write_transcript(video, texts):
    """An SRT file beside the video, with one text in each stretch of 45 s."""

    def clock(second):
        return f"00:{second // 60:02}:{second % 60:02},000"

    cues = [
        f"{index + 1}\n{clock(45 * index + 1)} --> {clock(45 * index + 9)}\n{text}\n"
        for index, text in enumerate(texts)
    ]
    video.with_suffix(".srt").write_text("\n".join(cues), encoding="utf-8")
    return video


def write_lectures(folder, count, clips=2, first=0):
    """Videos with transcripts, in which every clip has its own narration."""
    for number in range(first, first + count):
        texts = [
            f"Case {number} step {clip}. {SENTENCES[(number * clips + clip) % len(SENTENCES)]}"
            for clip in range(clips)
        ]
        video = write_narrated(folder / f"case{number}.mp4", 45 * clips, seed=number)
        write_transcript(video, texts)
    return folder
