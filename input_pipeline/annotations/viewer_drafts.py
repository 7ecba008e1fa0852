"""The viewer's labels folder: which table counts, and what footage its labels were made on."""

from collections.abc import Sequence
from pathlib import Path

from input_pipeline.annotations.footage import Footage
from surgical_jax.errors import UserError
from surgical_jax.media.identity import is_replaced
from surgical_jax.storage.files import read_json
from surgical_jax.tables.rows import Row


def is_viewers(folder: Path) -> bool:
    return (folder / "viewer.json").exists()


def is_stray_table(path: Path, top: Path) -> bool:
    """In a viewer's folder at or under `top`, any table but its own, such as a case's download."""
    folders = (folder for folder in path.parents if folder.is_relative_to(top))
    viewers = next(filter(is_viewers, folders), None)
    return viewers is not None and path != viewers / "labels.csv"


def refuse_replaced_videos(rows: Sequence[Row], footage: Footage) -> None:
    """Rows of a viewer's table must not label other footage that has taken their video's name."""
    for table in {row.source for row in rows}:
        if not is_viewers(table.parent):
            continue
        labelled = {row.path("video").resolve() for row in rows if row.source == table}
        for path in table.parent.glob("drafts/[!.]*.json"):
            draft = read_json(path)
            video = table.parent / draft.get("video", "")
            if video.resolve() in labelled and is_replaced(
                footage.source(video), draft.get("content")
            ):
                raise UserError(
                    f"{video} has changed since it was labelled in the viewer. Label it again, or "
                    f"if {table.name} still holds for it, delete {path}."
                )
