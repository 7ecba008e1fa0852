"""Compares a clip with texts. Give the clip's frames in order:

python example.py 0.jpg 1.jpg 2.jpg 3.jpg --texts "clipping the duct" "dissecting the gallbladder"
"""

import argparse

from PIL import Image

from vidlpro_jax.export.shipped.onnx_model import VidLPRO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", nargs="+")
    parser.add_argument("--texts", nargs="+", required=True)
    args = parser.parse_args()

    model = VidLPRO()
    (clip,) = model.embed_videos([[Image.open(path).convert("RGB") for path in args.frames]])
    print("similarity\ttext")
    for text, vector in zip(args.texts, model.embed_texts(args.texts), strict=True):
        print(f"{vector @ clip:.6f}\t{text}")


if __name__ == "__main__":
    main()
