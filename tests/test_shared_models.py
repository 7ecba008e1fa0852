"""What is made from a bundle of an earlier release names no operation, and still finds leaks."""

import shutil
from pathlib import Path

import pytest

from surgical_jax import cli
from surgical_jax.storage.files import read_json, write_json
from surgical_jax.weights.provenance import find_leaks, read_provenance

FIXTURES = Path(__file__).with_name("fixtures")
NAME = "Doe, Jane. 1961"
OLD_SENTENCES = f"""
    18 questions about 2 validation frames, from {NAME}, b and 2 more:
    These scores flatter: the model has trained on {NAME}.
    These scores flatter: the model has trained on {NAME}. Unless those are other operations.
    Validation shares {NAME} with training.
    The phase 'a' is seen in one operation only, {NAME}. The model will name it.
    The last line stays.
"""


@pytest.mark.integration
@pytest.mark.parametrize(
    ("program", "bundle", "export"),
    [
        ("vidlpro", "v1/vidlpro-run/model", "bundle"),
        ("vidlpro", "v1/vidlpro-run/model", "transformers"),
        ("pitvqa", "v1/pitvqa-run/model", "adapters"),
        ("vidlpro", "749170f/phase-model", "onnx"),
    ],
)
def test_an_export_of_an_older_bundle(program, bundle, export, tmp_path):
    old, out = shutil.copytree(FIXTURES / bundle, tmp_path / "old"), tmp_path / "out"
    config = read_json(old / "config.json")
    config["training"] |= {"operations": [NAME], "dataset_operations": [f"cholec80/{NAME}"]}
    if "referral" in config:
        config["referral"]["operations"] = [NAME]
    write_json(old / "config.json", config)
    (old / "README.md").write_text((old / "README.md").read_text() + OLD_SENTENCES)
    words = ["export", f"--model={old}", f"--format={export}", f"--out={out}"]
    assert cli.main(program, f"{program}_jax.commands", words) == 0
    written = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    assert b"jane" not in written.lower() and b"synthetic_0" not in written
    assert written.count(b"These scores flatter") == 2 and b"The last line stays." in written
    for folder in (old, out):
        provenance = read_provenance(read_json(folder / "config.json")["training"])
        assert find_leaks(provenance, [NAME.upper(), "other"]).operations == (NAME.upper(),)
