"""The splits of records that are being prepared again, which their operations keep."""

from pathlib import Path

from input_pipeline.records.store import INFO_FILE
from surgical_jax.errors import UserError
from surgical_jax.files import PathLike, read_json


def earlier_splits(out: PathLike, validation_share: float) -> dict[str, str]:
    """The split of each operation in `out`. None are kept if the user now asks another share."""
    try:
        stored = read_json(Path(out) / INFO_FILE)
        operations, asked = stored["operations"], stored["extra"].get("validation_share")
    except (UserError, KeyError):  # No records are there, or damaged ones that will be replaced.
        return {}
    # Train comes last, so that an operation in two splits counts as trained on.
    splits = {name: s for s in ("validation", "train") for name in operations.get(s, ())}
    if asked is None:  # The first release did not store its share, but drew it to the nearest one.
        held_out = len(operations.get("validation", ()))
        near = abs(held_out - validation_share * len(splits)) <= 1
        same_share = near and bool(held_out) == bool(validation_share)
    else:
        same_share = asked == validation_share
    return splits if same_share else {}
