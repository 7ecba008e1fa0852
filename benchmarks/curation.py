"""The curation figures in docs/measurements.md. Run from the project's folder:

python -m benchmarks.curation decoding VIDEOS        CPU time against a bare PyAV decode
python -m benchmarks.curation memory                 peak memory against the number of videos
python -m benchmarks.curation filters TRANSCRIPTS    how many real spoken clips survive
python -m benchmarks.curation hearing TRANSCRIPT     word errors on that text, spoken by espeak-ng
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import av
import nltk

from benchmarks.usage import usage
from input_pipeline.curation.settings import VOCABULARY, Filters, Transcription
from input_pipeline.curation.speech.audio import windows
from input_pipeline.curation.speech.narration import cut_clips, repetition, spoken_text, words
from input_pipeline.curation.speech.transcribe import transcribe
from input_pipeline.curation.speech.transcripts import load_transcript
from input_pipeline.curation.speech.whisper_model import whisper_source
from surgical_jax.media.sources import find_videos
from tests.support import narrated_videos as made


def curate(videos: Path, out: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes of the whole command, in one process."""
    seconds, peak = usage("vidlpro", "curate", videos, f"--out={out}", "--workers=1")
    return seconds, peak / 1e6


def lengthen(video: Path, target: Path, repeats: int) -> float:
    """Copies the packets several times over, and gives the seconds."""
    with av.open(str(target), "w") as longer:
        for repeat in range(repeats):
            with av.open(str(video)) as source:
                stream: Any = source.streams.video[0]
                if not repeat:
                    copy = longer.add_stream_from_template(stream)
                packet: Any
                for packet in source.demux(stream):
                    if packet.size:
                        packet.pts += repeat * stream.duration
                        packet.dts += repeat * stream.duration
                        packet.stream = copy
                        longer.mux(packet)
                seconds = float(stream.duration * stream.time_base)
    return repeats * seconds


def decoding(args: argparse.Namespace, scratch: Path) -> None:
    (folder := scratch / "videos").mkdir()
    total = 0.0
    for video in find_videos(args.path):
        if video.stat().st_size > 10_000:
            total += (seconds := lengthen(video, folder / video.name, args.repeats))
            texts = [made.SENTENCES[i % 8] for i in range(int(seconds // 45) + 1)]
            made.write_transcript(folder / video.name, texts)
    start = time.process_time()
    for video in find_videos(folder):
        with av.open(str(video)) as container:
            for _ in container.decode(video=0):
                pass
    bare = time.process_time() - start
    print(f"{total:.0f} s of video; bare decode {bare:.1f} s of CPU")
    for run in ("first run", "run again"):
        seconds, _ = curate(folder, scratch / "out")
        print(f"{run}: {seconds:.1f} s, {seconds / bare:.2f} of the bare decode")


def memory(args: argparse.Namespace, scratch: Path) -> None:
    for count in (30, 300):
        folder = made.write_lectures(scratch / f"videos{count}", count, clips=1)
        seconds, peak = curate(folder, scratch / f"out{count}")
        print(f"{count} videos: {peak:.0f} MB, {seconds:.0f} s of CPU", flush=True)


def filters(args: argparse.Namespace, scratch: Path) -> None:
    clips = []
    for file in sorted(args.path.glob("*.csv")):
        speech = load_transcript(file).speech
        clips += [c for c in cut_clips(speech, speech[-1].end_ms, Filters()) if c.narration]
    print(f"{sum(not clip.reason for clip in clips)} of {len(clips)} spoken clips survive")
    print("Fewest distinct words:", sorted(len(set(words(c.narration))) for c in clips)[:5])
    print(f"Most repetition: {max(repetition(words(c.narration)) for c in clips):.2f}")


def hearing(args: argparse.Namespace, scratch: Path) -> None:
    speech, sounds, end = load_transcript(args.path).speech, {}, 0.0
    for piece in speech:
        start = max(piece.start_ms / 1000, end)
        sounds[start] = made.speak(piece.text)
        end = start + len(sounds[start]) / made.RATE
    sound, said = made.mix(end, sounds), words(spoken_text(speech))
    for name, hint in (("without the hint", ""), ("with the hint", VOCABULARY)):
        settings = Transcription(whisper_source(args.whisper), vocabulary=hint)
        start = time.process_time()
        heard = words(spoken_text(transcribe(windows([sound]), settings)[0]))
        speed, errors = end / (time.process_time() - start), nltk.edit_distance(said, heard)
        print(
            f"{name}: {errors / len(said):.1%} of {len(said)} words wrong, {speed:.1f}x real time"
        )


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (decoding, memory, filters, hearing)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("path", nargs="?", type=Path)
    parser.add_argument("--repeats", type=int, default=7, help="lengthens each video")
    parser.add_argument("--whisper", default="tiny")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        measures[arguments.measure](arguments, Path(temporary))
