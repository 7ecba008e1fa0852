"""What a model's weights have learnt from, and whether that overlaps the data that tests them.

The record follows the weights: into a bundle, through `train.init_from`, and out with an exported
tower and back in. Operations are known only by their names, so a renamed copy is not recognised.
"""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from surgical_jax.storage.files import PathLike, read_json, write_json
from surgical_jax.tables.labels import operation_key
from surgical_jax.weights.named_models import PAPER_BEIT, find_named
from surgical_jax.weights.sources import WEIGHT_FILES, find_file

# The key in an exported backbone's config.json. transformers keeps it when it saves the model.
_CONFIG_KEY = "surgical_jax_provenance"
# Most of CholecT50's operations are Cholec80's, under the same numbers.
_SAME_OPERATIONS = {"cholect50": "cholec80", "pitvis": "pitvqa"}


@dataclasses.dataclass(frozen=True)
class Provenance:
    """What the weights have learnt from, earlier runs included.

    Attributes:
        preset, data_fingerprint: Those of the last run.
        backbones: The pretrained checkpoints that the weights started from.
        operations: Every operation that a run trained on.
        synthetic: Whether the last run's data was synthetic.
        frozen: The beginnings of the parameter names that the last run did not train.
        datasets: Public datasets that another lab's checkpoint is known to have trained on.
        dataset_operations: Those of `operations` that came only from public datasets, each as
            "dataset/operation". It tells Cholec80's video02 from PitVQA's video_02.
    """

    preset: str = ""
    backbones: tuple[str, ...] = ()
    operations: tuple[str, ...] = ()
    synthetic: bool = False
    data_fingerprint: str = ""
    frozen: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    dataset_operations: tuple[str, ...] = ()

    def sightings(self) -> set[tuple[str, str]]:
        """Each (dataset, operation) that was trained on. The dataset is "" where it is unknown."""
        known = {entry.partition("/")[::2] for entry in self.dataset_operations}
        return known | {("", name) for name in set(self.operations) - {name for _, name in known}}

    def trained_on(self, operations: Iterable[str], dataset: str = "") -> "Provenance":
        """The record after training on `operations`, which are from `dataset` if that is known."""
        return self._with(self.sightings() | {(_dataset_key(dataset), x) for x in operations})

    def _with(self, sightings: set[tuple[str, str]]) -> "Provenance":
        of_unknown_origin = {name for dataset, name in sightings if not dataset}
        known = ["/".join(pair) for pair in sightings if pair[1] not in of_unknown_origin]
        return dataclasses.replace(
            self,
            operations=tuple(sorted({name for _, name in sightings})),
            dataset_operations=tuple(sorted(known)),
        )


@dataclasses.dataclass(frozen=True)
class Leaks:
    """Held-out data that the weights have trained on.

    Attributes:
        operations: The held-out operations that a run trained on.
        datasets: The public datasets, seen by a backbone, that the held-out data is or may be from.
        warnings: The same as sentences, for results.json, reports and the model card.
    """

    operations: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def results(self) -> dict[str, list[str]]:
        return {"seen_in_training": list(self.operations), "seen_datasets": list(self.datasets)}


def _dataset_key(dataset: str) -> str:
    key = re.sub(r"[\W_]", "", dataset.casefold())
    return "pitvqa" if "pitvqa" in key else _SAME_OPERATIONS.get(key, key)


def find_leaks(provenance: Provenance, operations: Iterable[str], dataset: str = "") -> Leaks:
    """Compares what the weights have seen with held-out `operations`, from `dataset` if known."""
    operations, tested = sorted(set(operations)), _dataset_key(dataset)
    learnt = {
        operation_key(name)
        for origin, name in provenance.sightings()
        if not (origin and tested and origin != tested)
    }
    seen = tuple(name for name in operations if operation_key(name) in learnt)
    warnings = []
    if seen:
        more = f" and {len(seen) - 5:,} more" if len(seen) > 5 else ""
        warnings.append(
            f"These scores flatter: the model has trained on {', '.join(seen[:5])}{more}. Unless "
            "those are other operations of the same names, this is not a held-out score."
        )
    # Records made from a label table do not say which dataset they are, but their names hint at it.
    hinted = any(re.fullmatch(r"video\d\d?", operation_key(name)) for name in operations)
    datasets = tuple(
        name
        for name in provenance.datasets
        if _dataset_key(name) == (tested or ("cholec80" if hinted else ""))
    )
    for name in datasets:
        warnings.append(
            f"These scores flatter: the pretrained weights have seen {name}'s operations."
            if tested
            else f"The pretrained weights have seen {name}'s operations. If these are among them, "
            "as their names suggest, these scores flatter."
        )
    return Leaks(seen, datasets, tuple(warnings))


def read_provenance(stored: Mapping[str, Any]) -> Provenance:
    """From its JSON form, such as `training` in a bundle's config.json."""
    names = {field.name for field in dataclasses.fields(Provenance)}
    values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
    return Provenance(**{name: values[name] for name in names & values.keys()})


def combined(parts: Iterable[Provenance]) -> Provenance:
    """The record of a model that is put together from `parts`."""
    parts = list(parts)
    return Provenance(
        backbones=tuple(dict.fromkeys(name for part in parts for name in part.backbones)),
        datasets=tuple(sorted({name for part in parts for name in part.datasets})),
    )._with({pair for part in parts for pair in part.sightings()})


def _exported_record(source: PathLike) -> Mapping[str, Any]:
    if source == PAPER_BEIT:  # No export of ours, and `plan` must work without downloading it.
        return {}
    path = Path(source).expanduser()
    if path.is_file():
        return _exported_record(path.parent) if path.name in WEIGHT_FILES else {}
    config = find_file(source, "config.json")
    if config and (stored := read_json(config).get(_CONFIG_KEY)):
        return stored
    # The first release kept the record only beside the towers, in the export's own config.json.
    above = path.resolve().parent / "config.json"
    export = read_json(above) if path.is_dir() and above.is_file() else {}
    return export["training"] if export.get("export") == "transformers" else {}


def backbone_provenance(source: PathLike) -> Provenance:
    """What a pretrained checkpoint is known to have seen, given its name, folder or file."""
    path = Path(source).expanduser()
    name = path.resolve().name if path.exists() else str(source)  # A card shows no local path.
    if named := find_named(source):
        videos = [f"video{number:02}" for number in named.cholec80_videos]
        known = Provenance(backbones=(named.name,), datasets=named.datasets)
        return known.trained_on(videos, "cholec80")
    return combined([Provenance(backbones=(name,)), read_provenance(_exported_record(source))])


def record_in_backbones(export: Path, provenance: Mapping[str, Any]) -> None:
    """Writes a bundle's record into each checkpoint that was exported to a subfolder."""
    for folder in export.iterdir():
        if (path := folder / "config.json").is_file():
            write_json(path, read_json(path) | {_CONFIG_KEY: provenance})
