"""From a video's sound, or a transcript beside it, to timed words."""
