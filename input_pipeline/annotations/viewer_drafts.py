"""The viewer's drafts say which footage each case's labels were made on."""

from collections.abc import Sequence

from input_pipeline.annotations.footage import Footage
from surgical_jax.errors import UserError
from surgical_jax.media.identity import is_replaced
from surgical_jax.storage.files import read_json
from surgical_jax.tables.rows import Row


def refuse_replaced_videos(rows: Sequence[Row], footage: Footage) -> None:
    """Rows of a viewer's table must not label other footage that has taken their video's name."""
    for table in {row.source for row in rows}:
        if not (table.parent / "viewer.json").exists():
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
