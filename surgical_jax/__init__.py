"""What VidLPRO and PitVQA++ both use."""

from surgical_jax.compatibility import follow_moves

follow_moves(__file__)
