"""How a video file becomes timed pictures. `surgical_jax.media.video` is the way in."""
