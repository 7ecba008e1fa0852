"""From users' files to records, and from records to batches."""

from surgical_jax.compatibility import follow_moves

follow_moves(__file__)
