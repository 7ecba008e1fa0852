"""The records that the demo trains on."""

import logging
from pathlib import Path

from input_pipeline.record_store import INFO_FILE
from surgical_jax.files import claim_folder

log = logging.getLogger(__name__)


def demo_records(folder: Path, domain: str = "endoscopic") -> str:
    """Renders synthetic operations into `folder`, unless they are there already."""
    claim_folder(folder, "demo", "Name your data with --config.data.path, or another --workdir.")
    records = folder / "records"
    if not (records / INFO_FILE).exists():
        from input_pipeline.question_prepare import prepare_questions
        from input_pipeline.synthetic import write_questions

        log.info("Rendering synthetic operations in %s.", folder)
        manifest = write_questions(folder, domain=domain)
        prepare_questions(manifest, records, synthetic=True, overwrite=True)
    return str(records)
