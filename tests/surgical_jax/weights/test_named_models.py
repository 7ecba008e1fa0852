import http.server
import json
import os
import subprocess
import sys
import threading

import pytest
import torch

from surgical_jax import cli
from surgical_jax.errors import UserError
from surgical_jax.weights.named_models import NAMED_MODELS, fetch, find_named
from surgical_jax.weights.provenance import backbone_provenance, find_leaks
from surgical_jax.weights.vit import read_vit_config
from tests.support import runs
from tests.support.towers import TimmLike

# Run apart, since the hub's client reads its address once, and to see that PyTorch is not used.
LOAD = """
import sys, time
time.sleep = lambda seconds: None
from surgical_jax import cli
from surgical_jax.weights.vit import load_tower
from argparse import Namespace

def run(args):
    return cli.Outcome(None, f"mean {load_tower('endovit')[0].pixel_mean}")

for _ in range(3):
    print("exit", cli.execute(run, Namespace(json=False)), flush=True)
    input()
sys.exit("torch" in sys.modules)
"""


def test_the_command_lists_every_model(capsys):
    assert cli.main("vidlpro", "vidlpro_jax.commands", ["models", "--json"]) == 0
    listed = {row["name"]: row for row in json.loads(capsys.readouterr().out)}
    assert listed.keys() == NAMED_MODELS.keys()
    for row in listed.values():
        assert row["million_parameters"] and row["licence"] and row["training_data"]
    assert cli.main("vidlpro", "vidlpro_jax.commands", ["models"]) == 0
    entries = capsys.readouterr().out.split("\n\n")
    assert ["not tried" not in entry for entry in entries] == [r["tried"] for r in listed.values()]


def test_the_docs_list_every_model():
    page = (runs.ROOT / "docs" / "reference" / "pretrained.md").read_text()
    assert [name for name in NAMED_MODELS if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("pl_lemon.pth", "pl-stitch"),
        ("DINOv1_ViTs16_size224_SurgeNetXL.pth", "surgenet-dinov1-small"),
        ("EndoViT.bin", "endovit"),
        ("EndoViT/pytorch_model.bin", "endovit"),
        ("models--egeozsoy--EndoViT/snapshots/1a/pytorch_model.bin", "endovit"),
        ("endovit/mine.pth", None),
        ("endovit/mine/pytorch_model.bin", None),
    ],
)
def test_a_downloaded_copy_is_recognised(path, name, tmp_path):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).touch()
    assert find_named(tmp_path / path) == NAMED_MODELS.get(name)
    assert fetch(tmp_path / path) == tmp_path / path


def test_names_are_resolved_with_no_download():
    assert fetch("DINOv2-small") == "facebook/dinov2-small"
    assert fetch("somebody/else") == "somebody/else"
    assert "Cholec80" in backbone_provenance("egeozsoy/EndoViT").datasets
    assert backbone_provenance("pl-stitch").datasets == ()
    with pytest.raises(UserError, match="several models.*surgenet-dinov2-base"):
        fetch("rlpddejong/SurgeNetXL_DINOv1-v3")
    with pytest.raises(UserError, match="file pl_lemon.pth does not exist"):
        read_vit_config("pl_lemon.pth")
    with pytest.raises(UserError, match="whole video model"):
        read_vit_config("surgclip")


def test_an_output_folder_does_not_hide_a_short_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "siglip").mkdir()
    (tmp_path / "siglip" / "results.json").touch()
    assert fetch("siglip") == "google/siglip-base-patch16-224"
    (tmp_path / "siglip" / "config.json").touch()
    assert fetch("siglip") == "siglip"


def test_a_cloned_repository_has_its_pixel_statistics(tmp_path):
    (tmp_path / "EndoViT").mkdir()
    torch.save({"model": TimmLike().timm_names()}, tmp_path / "EndoViT" / "pytorch_model.bin")
    assert read_vit_config(tmp_path / "EndoViT").pixel_std == (0.2520, 0.2128, 0.2093)


@pytest.mark.parametrize(
    ("file", "unseen"),
    [("endovit_SPR.pth", (52, 78)), ("endovit_ATD.pth", (4, 78)), ("endovit_seg.pth", (12, 52))],
)
def test_endovit_for_a_task_has_its_pixels_and_knows_its_videos(file, unseen, tmp_path):
    torch.save({"model": TimmLike().timm_names()}, tmp_path / file)
    assert read_vit_config(tmp_path / file).pixel_mean == (0.3464, 0.2280, 0.2228)
    known, names = backbone_provenance(tmp_path / file), [f"VID{n:02}" for n in (4, 12, 52, 78)]
    leaks = find_leaks(known, names, "cholect50")
    assert set(names) - set(leaks.operations) == {f"VID{n:02}" for n in unseen}
    assert not leaks.datasets and not find_leaks(known, ["video_04"], "pitvqa").warnings
    with pytest.raises(UserError, match="Download endovit_SPR.pth from https://github.com/"):
        fetch("endovit-spr")


@pytest.mark.integration
def test_a_refused_and_a_broken_download_leave_nothing_and_the_next_works(tmp_path):
    torch.save({"model": TimmLike().timm_names()}, tmp_path / "served")
    content, cache = (tmp_path / "served").read_bytes(), tmp_path / "cache"

    class Hub(http.server.BaseHTTPRequestHandler):
        behaviour = "refuses"

        def do_HEAD(self):
            found = self.path == "/egeozsoy/EndoViT/resolve/main/pytorch_model.bin"
            self.send_response(200 if found and Hub.behaviour != "refuses" else 403)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", "b" * 40)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content[: len(content) // 2] if Hub.behaviour == "breaks" else content)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(cache),
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "NO_PROXY": "127.0.0.1",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [sys.executable, "-c", LOAD]
        with subprocess.Popen(command, env=os.environ | settings, text=True, **pipes) as user:
            outcomes = []
            for following in ("breaks", "works", ""):
                said = ""
                for line in user.stdout:
                    said += line
                    if line.startswith("exit"):
                        break
                sizes = {path.stat().st_size for path in cache.rglob("*") if path.is_file()}
                outcomes.append((said, {size for size in sizes if size > 10_000}))
                Hub.behaviour = following
                print(file=user.stdin, flush=True)
        server.shutdown()
    for said, stored in outcomes[:2]:
        assert "as endovit.bin and give that file's path" in said and said.endswith("exit 2\n")
        assert not stored
    assert "Licence: Apache-2.0" in outcomes[0][0]
    assert outcomes[2][0].endswith("mean (0.3464, 0.228, 0.2228)\nexit 0\n")
    assert outcomes[2][1] == {len(content)} and user.returncode == 0
