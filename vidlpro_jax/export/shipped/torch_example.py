"""Compares a clip with texts. Give the clip's frames in order:

python example.py 0.jpg 1.jpg 2.jpg 3.jpg --texts "clipping the duct" "dissecting the gallbladder"
"""

import argparse

import torch
from PIL import Image

from vidlpro_jax.export.shipped.torch_model import VidLPRO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", nargs="+")
    parser.add_argument("--texts", nargs="+", required=True)
    args = parser.parse_args()

    model = VidLPRO.load()
    clips = model.prepare_clips([[Image.open(path).convert("RGB") for path in args.frames]])
    with torch.inference_mode():
        similarities = model.embed_videos(clips) @ model.embed_texts(args.texts).T
        unknown = torch.full_like(similarities, torch.nan)
        matches = model.match(clips, args.texts) if model.can_match() else unknown
    print("similarity\tmatch\ttext")
    for text, similarity, match in zip(args.texts, similarities[0], matches[0], strict=True):
        print(f"{similarity:.6f}\t{match:.6f}\t{text}")


if __name__ == "__main__":
    main()
