"""From a recording to vectors, and from those to a timeline."""
