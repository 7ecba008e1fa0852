"""Asks about a frame: python example.py frame.png "Which phase is this?" ..."""

from pitvqa_jax.export.shipped.example import main
from pitvqa_jax.export.shipped.torch_model import PitVQA

if __name__ == "__main__":
    main(PitVQA.load)
