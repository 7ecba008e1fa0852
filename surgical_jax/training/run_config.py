"""The types of the config keys that both models have. configs/ holds their values and meanings.

A config is a ConfigDict, which a type checker cannot look into. These protocols describe it, and
a test keeps them equal to the configs.
"""

from collections.abc import Iterator
from typing import Any, Protocol


class Section(Protocol):
    """A group of keys, which can also be read like a dictionary: `config["train.steps"]`."""

    def __getitem__(self, key: str) -> Any: ...
    def __iter__(self) -> Iterator[str]: ...
    def keys(self) -> list[str]: ...
    def to_dict(self) -> dict[str, Any]: ...


class DataSection(Section, Protocol):
    path: str
    workers: int | None
    image_size: int


class OptimizerSection(Section, Protocol):
    learning_rate: float
    schedule: str
    warmup_epochs: float
    beta1: float
    beta2: float
    weight_decay: float
    clip_norm: float


class TrainSection(Section, Protocol):
    init_from: str
    epochs: float
    steps: int | None
    batch_size: int
    micro_batches: int
    remat: bool
    dtype: str
    attention: str
    log_every: int
    eval_every: int
    checkpoint_every: int
    keep_checkpoints: int
    report_to: str


class MeshSection(Section, Protocol):
    data: int
    fsdp: int
    model: int


class RunConfig(Section, Protocol):
    name: str
    preset: str
    recipe_version: int
    seed: int
    train: TrainSection
    mesh: MeshSection

    # These two are properties so that a model's own config can give them more keys.
    @property
    def data(self) -> DataSection: ...
    @property
    def optimizer(self) -> OptimizerSection: ...
