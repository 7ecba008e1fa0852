"""When each frame of a video is shown, for labels that name frames by their number."""

from pathlib import Path

import numpy as np

from surgical_jax.media.decoding.packets import PacketReader


def frame_start_times(path: Path) -> np.ndarray:
    """Milliseconds, in order. Nothing is decoded. Empty if the file does not time every frame."""
    with PacketReader(path) as reader:
        packets = (packet for packet in reader.packets_from(0)[0] if not packet.data.is_discard)
        times = [packet.decode_ms if reader.order_only else packet.start_ms for packet in packets]
    if not times or None in times:
        return np.empty(0)
    ordered = np.sort(np.array(times, float))
    return ordered - ordered[0]
