"""The spliced pictures in docs/measurements.md. Run from the project's folder:

python -m benchmarks.screening OPERATION OUT PICTURE...

Each picture and each of 16 drawn slides is shown for two seconds between frames of OPERATION,
once whole and once through a round mask. The `ffmpeg` program then reads the blanked copy.
"""

import argparse
import itertools
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from surgical_jax.media.images import read_image, resize
from surgical_jax.media.spans import within
from surgical_jax.media.video import probe, read_frames
from tests.support.numbered_videos import write_video
from vidlpro_jax.screening.finding import Screener
from vidlpro_jax.screening.results import COPY, Blanking, screen_video

WIDTH, HEIGHT, FPS, SHOWN_FRAMES = 640, 360, 10, 20
_TITLES = (
    "Safe laparoscopic cholecystectomy",
    "Name: A. N. Other, born 1 May 1970",
    "Anatomy of the bile ducts",
    "Step 3: clipping the cystic artery",
    "Conflicts of interest: none",
    "Endoscopic pituitary surgery",
    "Bleeding from the liver bed",
    "Questions?",
)
_POINTS = ("Retract the fundus", "Open the peritoneum", "Identify two structures", "Then divide")
_COLOURS = (("white", "#223"), ("#036", "#fe6"), ("black", "#ddd"), ("#fdd", "#600"))


def slides(surgery: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """A title alone, with points, or with points and a frame of surgery."""
    for number, title in enumerate(2 * _TITLES):
        paper, ink = _COLOURS[(number + number // 8) % 4]
        slide, layout = Image.new("RGB", (WIDTH, HEIGHT), paper), number % 3
        draw = ImageDraw.Draw(slide)
        place = WIDTH // 2, 70 if layout else HEIGHT // 2
        draw.text(place, title, ink, ImageFont.load_default(26), anchor="mm")
        if layout:
            draw.text((110, 130), "\n\n".join(_POINTS), ink, ImageFont.load_default(18))
        if layout == 2:
            slide.paste(Image.fromarray(resize(surgery, 240, 180)), (330, 120))
        yield f"slide {number}", np.asarray(slide)


def through_mask(picture: np.ndarray) -> np.ndarray:
    rows, columns = np.ogrid[:HEIGHT, :WIDTH]
    return picture * (np.hypot(rows - HEIGHT / 2, columns - WIDTH / 2) < HEIGHT / 2)[..., None]


def splice(operation: Path, photos: list[Path], path: Path) -> dict[str, range]:
    """Writes the video, and gives each picture's frames. They start at any phase of a second."""
    count = 2 * (len(photos) + 2 * len(_TITLES)) + 1
    times = np.linspace(0.1, 0.7, count) * probe(operation).duration_ms
    surgery = [resize(frame, WIDTH, HEIGHT) for frame in read_frames(operation, times)]
    whole = [(each.name, resize(read_image(each), WIDTH, HEIGHT)) for each in photos]
    whole += slides(surgery[0])
    pictures = [*whole, *((f"{name}, masked", through_mask(each)) for name, each in whole)]
    rng, frames, places = np.random.default_rng(0), list[np.ndarray](), {}
    for (name, picture), between in zip(pictures, surgery, strict=False):
        frames += [between] * rng.integers(3 * FPS, 4 * FPS)
        places[name] = range(len(frames), len(frames) + SHOWN_FRAMES)
        frames += [picture] * SHOWN_FRAMES
    frames += [surgery[-1]] * 3 * FPS
    write_video(path, frames, FPS, options={"preset": "ultrafast", "qp": "24"})
    return places


def brightest(video: Path) -> np.ndarray:
    """Each frame's brightest pixel, as `ffmpeg` decodes it."""
    output = ["-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    command = ["ffmpeg", "-v", "error", "-i", str(video), *output]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as ffmpeg:
        pipe = ffmpeg.stdout
        assert pipe
        frames = iter(lambda: pipe.read(3 * WIDTH * HEIGHT), b"")
        return np.array([np.frombuffer(frame, np.uint8).max() for frame in frames])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operation", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("pictures", type=Path, nargs="+")
    args = parser.parse_args()
    video = args.out / "spliced.mp4"
    places, started = splice(args.operation, args.pictures, video), time.process_time()
    result = screen_video(video, args.out, blanking=Blanking(margin=0), overwrite=True)
    print(f"{time.process_time() - started:.0f} CPU s for {result['duration']:.0f} s of video")

    light = brightest(args.out / COPY)
    seconds = np.arange(len(light)) / FPS
    flagged = within(seconds, [(each["start"], each["end"]) for each in result["outside"]])
    found = {name: flagged[frames].mean() > 0.5 for name, frames in places.items()}
    plain = within(seconds, Screener().outside(video))
    print(sum(plain[frames].mean() > 0.5 for frames in places.values()), "found with no copy")
    for is_slide, is_masked in itertools.product((False, True), repeat=2):
        names = [
            n for n in found if (n.startswith("slide"), "masked" in n) == (is_slide, is_masked)
        ]
        missed = [name for name in names if not found[name]]
        kind = ("slides" if is_slide else "pictures") + " through a mask" * is_masked
        print(f"{kind}: {len(names) - len(missed)} of {len(names)} found. Missed: {missed}")
    of_found = [frame for name in found if found[name] for frame in places[name]]
    for title, shown in {"stretches": light[flagged], "pictures": light[of_found]}.items():
        print(f"{(shown > 0).sum()} of the {len(shown)} frames of found {title} are not black")


if __name__ == "__main__":
    main()
