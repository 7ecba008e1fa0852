"""Follows an operation, and prints a line of JSON for each frame. Give the frames in order:

python example.py frames/*.png
"""

import argparse
import json

from PIL import Image

from vidlpro_jax.export.shipped.phase_stream import Stream


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", nargs="+", help="step_seconds apart, as config.json gives it")
    paths = parser.parse_args().frames

    stream = Stream()
    for number, path in enumerate(paths):
        phases, instruments = stream.push(Image.open(path).convert("RGB"))
        time = round(number * stream.config["step_seconds"], 3)
        label = max(phases, key=phases.__getitem__, default=None)
        print(
            json.dumps({"time": time, "label": label, "phases": phases, "instruments": instruments})
        )


if __name__ == "__main__":
    main()
