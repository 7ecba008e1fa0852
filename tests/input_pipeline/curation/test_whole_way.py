"""Synthesised speech, whisper-tiny, a real language model on loopback, records, training."""

import contextlib
import difflib
import json
import math
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request

import pytest

from input_pipeline.clips.records import ClipRecords
from input_pipeline.curation.speech.narration import NO_SPEECH, words
from tests.support.narrated_videos import SENTENCES, mix, music, speak, write_narrated

pytestmark = pytest.mark.full


@contextlib.contextmanager
def language_model_server():
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.txt", "model.safetensors"]
    model = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model]
    command += ["--host=127.0.0.1", f"--port={port}", "--device=cpu", "--dtype=float32"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", "OMP_NUM_THREADS": "1"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, env=os.environ | offline, start_new_session=True) as server:
        try:
            for _ in range(600):
                assert server.poll() is None, "The server did not start."
                with contextlib.suppress(OSError):
                    direct.open(f"http://127.0.0.1:{port}/health", timeout=5).close()
                    break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1", model
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # With its engine process.


def vidlpro(*words):
    command = [sys.executable, "-m", "vidlpro_jax", *map(str, words), "--json"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"OPENAI_API_KEY": ""}))


def test_from_speech_to_training_steps(tmp_path):
    source, out, said = tmp_path / "videos", tmp_path / "records", {}
    for number in range(3):
        first, second = SENTENCES[2 * number : 2 * number + 2]
        said |= {(f"case{number}", 0): first, (f"case{number}", 45_000): second}
        sound = mix(135, {35: speak(first), 47: speak(second), 100: music(30 * number)})
        write_narrated(source / f"case{number}.mp4", 135, seed=number, sound=sound)
    write_narrated(source / "mute.mp4", 45, seed=3)

    with language_model_server() as (url, model):
        result = vidlpro(
            *("curate", source, "--out", out, "--whisper=openai/whisper-tiny", "--workers=2"),
            *("--captioner=openai", "--base_url", url, "--caption_model", model),
            *("--concurrency=1", "--timeout=600", "--max_tokens=60"),
        )

    assert (result["reasons"][NO_SPEECH], result["reasons"]["no audio"]) == (3, 1)
    # So small a model sometimes rambles until it is cut off.
    assert result["written"] + result["unanswered"] == 6 and result["written"] >= 3
    for split in result["splits"]:
        for clip in ClipRecords(out, split):
            heard, spoken = words(clip.transcript), words(said[clip.operation, clip.start_ms])
            assert difflib.SequenceMatcher(None, heard, spoken).ratio() > 0.5
            assert clip.caption and len(clip.frames) == 45

    vidlpro(
        *("train", "--config=vidlpro:demo", "--workdir", tmp_path / "run"),
        *(f"--config.data.path={out}", "--config.train.steps=2", "--config.train.batch_size=2"),
    )
    last = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["step"] == 2 and math.isfinite(last["loss"])
    assert (tmp_path / "run" / "model" / "model.safetensors").exists()
