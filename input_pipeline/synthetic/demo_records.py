"""The records that the demos train on. They are rendered once, and found again after that."""

import logging
from collections.abc import Callable
from pathlib import Path

from input_pipeline.records.store import INFO_FILE
from input_pipeline.synthetic.writers import write_clips, write_operation, write_questions
from surgical_jax.storage.files import claim_folder

log = logging.getLogger(__name__)


def _records(folder: Path, render: Callable[[Path], object]) -> str:
    claim_folder(folder, "demo", "Name your data with --config.data.path, or another --workdir.")
    records = folder / "records"
    if not (records / INFO_FILE).exists():
        log.info("Rendering synthetic operations in %s.", folder)
        render(records)
    return str(records)


def demo_clips(folder: Path) -> str:
    def render(records: Path) -> None:
        from input_pipeline.prepare.clips import prepare_clips

        write_operation(folder / "unseen")
        manifest = write_clips(folder)
        prepare_clips(manifest, records, synthetic=True, overwrite=True, fps=1.0)

    return _records(folder, render)


def demo_questions(folder: Path, domain: str = "endoscopic") -> str:
    def render(records: Path) -> None:
        from input_pipeline.prepare.questions import prepare_questions

        manifest = write_questions(folder, domain=domain)
        prepare_questions(manifest, records, synthetic=True, overwrite=True)

    return _records(folder, render)
