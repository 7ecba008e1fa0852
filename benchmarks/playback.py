"""The playback figures in docs/measurements.md. It needs Chromium and `ffmpeg`.

python -m benchmarks.playback build FOLDER [--clip VIDEO]   writes 2-hour files, about 11 GB
python -m benchmarks.playback time FOLDER                   opens, plays and seeks each of them
"""

import argparse
import os
import random
import statistics
import tempfile
from pathlib import Path
from typing import Any

import psutil

from surgical_jax.media.cases import Case
from tests.support.player_page import player_app, player_page, served
from tests.support.recordings import ffmpeg

_HOURS, _CLIP_SECONDS, _SEEKS = 2, 12, 20
_H264 = "-s 1920x1080 -c:v libx264 -preset superfast -g 50 -b:v 4M -c:a aac"
_MPEG2 = "-s 720x576 -aspect 16:9 -c:v mpeg2video -flags +ilme+ildct -bf 2 -g 12 -b:v 5M -c:a mp2"
_FILES = {"h264-1080p.mp4": _H264, "mpeg2-576i.mpg": _MPEG2, "mpeg2-576i.ts": _MPEG2}
_TIMED = "async () => {{ const start = performance.now(); {}; return performance.now() - start; }}"


def build(folder: Path, clip: Path | None) -> None:
    """Each is a few seconds of the clip, or of a test pattern, repeated without encoding again."""
    folder.mkdir(parents=True, exist_ok=True)
    picture = ["-i", clip] if clip else ["-f lavfi -i testsrc2=s=1280x720,noise=alls=12:allf=t"]
    for name, encoding in _FILES.items():
        with tempfile.TemporaryDirectory() as scratch:
            short = Path(scratch, "short.mov")
            sound = "-f lavfi -i sine=r=48000 -map 0:v -map 1:a -ac 2"
            ffmpeg(*picture, sound, f"-t {_CLIP_SECONDS} -r 25 -pix_fmt yuv420p", encoding, short)
            repeats = _HOURS * 3600 // _CLIP_SECONDS - 1
            ffmpeg(f"-stream_loop {repeats} -i", short, "-c copy", folder / name)


def _seconds(page: Any, script: str) -> float:
    elapsed = page.evaluate(_TIMED.format(script)) / 1000
    assert not page.evaluate("errors"), page.evaluate("errors")
    return elapsed


def _memory() -> str:
    """The browser's processes share memory, so each counts with its share."""
    server = psutil.Process()
    children = [each for each in server.children(recursive=True) if "chrom" in each.name()]
    browser = sum(each.memory_full_info().pss for each in children)
    return f"server {server.memory_info().rss / 1e6:.0f} MB, browser {browser / 1e6:.0f} MB"


def measure(path: Path, seeks: int) -> None:
    """From a first open, with no survey of the file in the cache. Playing means a second frame."""
    with served(player_app({"case": Case("case", (path,))})) as port, player_page(port) as page:
        play = "player.play(); await until(() => player.frameTime > 0 || errors.length)"
        start = _seconds(page, f"await player.open('case'); {play}")
        known = start + _seconds(page, "await until(() => player.duration || errors.length)")
        again = _seconds(page, f"await player.open('case'); {play}")
        duration, converted = page.evaluate("[player.duration, player.converted]")
        how = "converted" if converted else "as it is"
        print(f"{path.name}: {path.stat().st_size / 1e9:.1f} GB, {duration / 3600:.2f} h, {how}")
        print(f"  playing after {start:.2f} s, and {again:.2f} s when opened again")
        print(f"  its length known after {known:.2f} s")
        rng, waits = random.Random(0), []
        for count in range(1, seeks + 1):
            seek = f"player.seek({rng.uniform(0, duration - 10)})"
            waits.append(_seconds(page, f"{seek}; await until(() => !player.waiting)"))
            if count in (seeks // 4, seeks // 2, seeks):
                print(f"  after {count} seeks: {_memory()}")
        print(f"  a seek: median {statistics.median(waits):.2f} s, longest {max(waits):.2f} s")
        strip = f"""player.pause(); await Promise.all(Array.from({{ length: 20 }}, (_, tile) =>
            fetch(`/media/case/thumbnail?within=60&time=${{tile * {duration / 20}}}`)))"""
        print(f"  a strip of 20 thumbnails: {_seconds(page, strip):.2f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=["build", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clip", type=Path)
    parser.add_argument("--only", nargs="+", choices=_FILES, default=list(_FILES))
    parser.add_argument("--seeks", type=int, default=_SEEKS)
    args = parser.parse_args()
    if args.action == "build":
        return build(args.folder, args.clip)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        for name in args.only:
            measure(args.folder / name, args.seeks)


if __name__ == "__main__":
    main()
