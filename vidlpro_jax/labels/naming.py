"""The names of the phases: their order, and what each has been renamed to."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.storage.files import check_format_version, read_json, write_json
from surgical_jax.tables.labels import FirstSpelling
from vidlpro_jax.labels.stored import FORMAT_VERSION


def spelt_as(name: str, names: Iterable[str]) -> str:
    """The first of `names` that a fit would take for the same phase, or else `name`."""
    return [*map(FirstSpelling(), [*names, name])][-1]


def distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(FirstSpelling(), names)))


@dataclasses.dataclass(frozen=True)
class Naming:
    """What viewer.json holds.

    Attributes:
        phases: Those that the user has named, in the order of their numbers.
        renames: Each old name with its new one, oldest first. A model is never rewritten, so its
            names pass through these whenever they are shown.
        fitted: For the weights of each model that was fitted here, how many of the renames it
            knows already. Without this, two phases whose names were swapped would swap back.
    """

    phases: Sequence[str] = ()
    renames: Sequence[tuple[str, str]] = ()
    fitted: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def renamed(self, name: str, weights: str = "") -> str:
        """Today's name for what the model with these `weights` calls `name`."""
        return self.renamed_since(name, self.fitted.get(weights, 0))

    def renamed_since(self, name: str, renames: int) -> str:
        """Today's name for what was `name` after so many renames."""
        for old, new in self.renames[renames:]:
            name = new if spelt_as(name, [old]) == old else name
        return name

    def current(self, name: str) -> str:
        """For a name in a file, which a spreadsheet that was left open may have put back."""
        return name if spelt_as(name, self.phases) in self.phases else self.renamed(name)

    def write(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, **vars(self)})


def read_naming(path: Path) -> Naming:
    stored = read_json(path)
    check_format_version(stored, FORMAT_VERSION, path)
    if not isinstance(stored.get("phases"), list):
        raise UserError(f"{path} is damaged: its phases must be a list of names.")
    try:
        return Naming(
            distinct(map(str, stored["phases"])),
            [(str(old), str(new)) for old, new in stored.get("renames", ())],
            {weights: int(count) for weights, count in stored.get("fitted", {}).items()},
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged. Restore it from a copy.") from error
