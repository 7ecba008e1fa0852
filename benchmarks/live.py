"""How far `vidlpro live` is behind a stream on loopback, and its memory as the stream goes on.

python -m benchmarks.live PHASE_MODEL VIDEO [--speed N]

The `ffmpeg` program sends VIDEO as a camera would, or N times as fast.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model")
    parser.add_argument("video")
    parser.add_argument("--speed", type=float, default=1)
    args, rows = parser.parse_args(), []
    with socket.create_server(("127.0.0.1", 0)) as server, tempfile.TemporaryDirectory() as scratch:
        live = [sys.executable, "-m", "vidlpro_jax", "live", "--model", args.model, "--step=1"]
        live += [f"tcp://127.0.0.1:{server.getsockname()[1]}", "--wait=0", f"--out={scratch}/out"]
        send = ["ffmpeg", "-nostdin", "-v", "error", "-readrate", str(args.speed), "-i", args.video]
        send += ["-c", "copy", "-f", "mpegts", "-"]
        with psutil.Popen(live, stdout=subprocess.PIPE) as follower:
            with server.accept()[0] as connection:
                started, camera = (
                    time.monotonic(),
                    subprocess.Popen(send, stdout=connection.fileno()),
                )
            for now in map(json.loads, follower.stdout or ()):
                behind = time.monotonic() - started - now["time"] / args.speed
                rows.append((behind, now["seen"], follower.memory_info().rss / 1e6))
        camera.wait()
    behind, seen, memory = np.transpose(rows)
    print(f"{len(rows)} steps, {seen.sum():.0f} with a picture")
    print("Seconds behind: median, 99th percentile, most:", np.percentile(behind, [50, 99, 100]))
    print("MB in each eighth:", [round(np.median(each)) for each in np.array_split(memory, 8)])


if __name__ == "__main__":
    main()
