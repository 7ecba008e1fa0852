"""What a model's weights have learnt from, and whether that overlaps the data that tests them.

The record follows the weights: into a bundle, through `train.init_from`, and out with an exported
tower and back in. Weights get shared and operations are named after patients, so it holds only
hashes of their names, and the marks of their footage.
"""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from surgical_jax.operations import Footage, hashed_name, hashed_names, other_parts, shared_footage
from surgical_jax.storage.buckets import is_bucket
from surgical_jax.storage.files import PathLike, read_json, write_json
from surgical_jax.tables.labels import operation_key
from surgical_jax.weights.named_models import PAPER_BEIT, find_named
from surgical_jax.weights.sources import WEIGHT_FILES, find_file

# The key in an exported backbone's config.json. transformers keeps it when it saves the model.
_CONFIG_KEY = "surgical_jax_provenance"
# Most of CholecT50's operations are Cholec80's, under the same numbers.
_SAME_OPERATIONS = {"cholect50": "cholec80", "pitvis": "pitvqa"}
# Among a record's datasets, it stands for data that no leak check can know.
UNNAMED = "unnamed operations"
# The mark goes into a table's row, since tables get pasted into papers without their notes.
_LEAK_MARK = " (has seen the test data)"
# Each sentence that names operations, and that this release or an earlier one puts beside a model.
_NAMING_SENTENCES = {
    r"(the model has trained on ).*?(\. Unless|\. This is not|\.$)": r"\1tested operations\2",
    r"(is seen in one operation only), .*?(\. The model will)": r"\1\2",
    r"( (?:train|validation|test) frames), from .*?(:$)": r"\1\2",
    r"(Validation shares ).*?( with training\.$)": r"\1operations\2",
    r"(names like parts of one): .*?(\.$)": r"\1\2",
    r"(config\.json) names( the training operations)": r"\1 has hashes of\2",
}


@dataclasses.dataclass(frozen=True)
class Provenance:
    """What the weights have learnt from, earlier runs included.

    Attributes:
        preset, data_fingerprint: Those of the last run.
        backbones: The pretrained checkpoints that the weights started from.
        operations: The `hashed_name` of every operation that a run trained on.
        synthetic: Whether the last run's data was synthetic.
        frozen: The beginnings of the parameter names that the last run did not train.
        datasets: Public datasets that another lab's checkpoint is known to have trained on.
        dataset_operations: Those of `operations` that came only from public datasets, each as
            "dataset/operation". It tells Cholec80's video02 from PitVQA's video_02.
        footage: The marks of all that a run trained on.
    """

    preset: str = ""
    backbones: tuple[str, ...] = ()
    operations: tuple[str, ...] = ()
    synthetic: bool = False
    data_fingerprint: str = ""
    frozen: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    dataset_operations: tuple[str, ...] = ()
    footage: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Names are hashed on the way in, those that earlier releases stored among them."""
        pairs = (entry.partition("/") for entry in self.dataset_operations)
        known = {f"{dataset}/{hashed_name(name)}" for dataset, _, name in pairs}
        object.__setattr__(self, "dataset_operations", tuple(sorted(known)))
        object.__setattr__(self, "operations", hashed_names(self.operations))

    def sightings(self) -> set[tuple[str, str]]:
        """Each (dataset, operation) that was trained on. The dataset is "" where it is unknown."""
        known = {entry.partition("/")[::2] for entry in self.dataset_operations}
        return known | {("", name) for name in set(self.operations) - {name for _, name in known}}

    def trained_on(self, operations: Footage | Iterable[str], dataset: str = "") -> "Provenance":
        """The record after training on `operations`, which are from `dataset` if that is known."""
        footage = _as_footage(operations)
        added = {(_dataset_key(dataset), hashed_name(name)) for name in footage}
        return self._with(self.sightings() | added, footage.values())

    def _with(
        self, sightings: set[tuple[str, str]], marks: Iterable[Iterable[str]]
    ) -> "Provenance":
        of_unknown_origin = {name for dataset, name in sightings if not dataset}
        known = ["/".join(pair) for pair in sightings if pair[1] not in of_unknown_origin]
        return dataclasses.replace(
            self,
            operations=tuple(sorted({name for _, name in sightings})),
            dataset_operations=tuple(sorted(known)),
            footage=tuple(sorted(set(self.footage).union(*marks))),
        )


@dataclasses.dataclass(frozen=True)
class Leaks:
    """Held-out data that the weights have trained on.

    Attributes:
        operations: The held-out operations that a run trained on.
        datasets: The public datasets, seen by a backbone, that the held-out data is or may be from.
        warnings: The same as sentences, for results.json and reports. They name operations.
    """

    operations: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __add__(self, other: "Leaks") -> "Leaks":
        pairs = zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)
        return Leaks(*(tuple(dict.fromkeys(ours + theirs)) for ours, theirs in pairs))

    def results(self) -> dict[str, list[str]]:
        return {"seen_in_training": list(self.operations), "seen_datasets": list(self.datasets)}


def _dataset_key(dataset: str) -> str:
    key = re.sub(r"[\W_]", "", dataset.casefold())
    return "pitvqa" if "pitvqa" in key else _SAME_OPERATIONS.get(key, key)


def _as_footage(operations: Footage | Iterable[str]) -> Footage:
    return operations if isinstance(operations, Mapping) else dict.fromkeys(operations, ())


def leak_mark(results: Mapping[str, Any]) -> str:
    """What follows the model's name in a table of these results."""
    return _LEAK_MARK if results.get("seen_in_training") or results.get("seen_datasets") else ""


def without_names(text: str) -> str:
    """A model card or a warning, less the names of operations."""
    for sentence, nameless in _NAMING_SENTENCES.items():
        text = re.sub(sentence, nameless, text, flags=re.MULTILINE | re.DOTALL)
    return text


def with_hashed_names(config: Mapping[str, Any]) -> dict[str, Any]:
    """A bundle's config.json as it may be shared, whichever release wrote it."""
    config = dict(config)
    for section in {"training", "referral"} & config.keys():
        hashed = dataclasses.asdict(read_provenance(config[section]))
        lists = {"operations", "dataset_operations"} & config[section].keys()
        config[section] = config[section] | {key: hashed[key] for key in lists}
    return config


def find_leaks(
    provenance: Provenance, operations: Footage | Iterable[str], dataset: str = ""
) -> Leaks:
    """Compares what the weights have seen with held-out `operations`, from `dataset` if known."""
    operations, tested = _as_footage(operations), _dataset_key(dataset)
    learnt = {
        name
        for origin, name in provenance.sightings()
        if not (origin and tested and origin != tested)
    }
    copies = {name for name, _ in shared_footage(operations, {"": provenance.footage})}
    seen = tuple(
        name
        for name in sorted(operations)
        if name in copies or learnt.intersection(hashed_names([name, *other_parts(name)]))
    )
    warnings = []
    if seen:
        more = f" and {len(seen) - 5:,} more" if len(seen) > 5 else ""
        verdict = "This" if copies else "Unless those are other operations of like names, this"
        warnings.append(
            f"These scores flatter: the model has trained on {', '.join(seen[:5])}{more}. "
            f"{verdict} is not a held-out score."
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
    if UNNAMED in provenance.datasets:
        warnings.append(
            "The model was fine-tuned on operations that were not named. If these are among them, "
            "these scores flatter."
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
    )._with({pair for part in parts for pair in part.sightings()}, (p.footage for p in parts))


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


def public_name(source: PathLike) -> str:
    """A hub's name for a model, or the last name of its folder: no bundle shows a private path."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() or is_bucket(source) else str(source)


def backbone_provenance(source: PathLike) -> Provenance:
    """What a pretrained checkpoint is known to have seen, given its name, folder or file."""
    if named := find_named(source):
        videos = [f"video{number:02}" for number in named.cholec80_videos]
        known = Provenance(backbones=(named.name,), datasets=named.datasets)
        return known.trained_on(videos, "cholec80")
    own = Provenance(backbones=(public_name(source),))
    return combined([own, read_provenance(_exported_record(source))])


def record_in_backbones(export: Path, provenance: Mapping[str, Any]) -> None:
    """Writes a bundle's record into each checkpoint that was exported to a subfolder."""
    for folder in export.iterdir():
        if (path := folder / "config.json").is_file():
            write_json(path, read_json(path) | {_CONFIG_KEY: provenance})
