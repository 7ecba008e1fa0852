"""The models and the videos that the viewer was started with."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import pitvqa_jax
import vidlpro_jax
from surgical_jax.errors import UserError
from surgical_jax.media import video
from surgical_jax.media.sources import find_videos
from vidlpro_jax.inference.embedder import Embedder, require_embedder
from vidlpro_jax.phases.model import PhaseModel
from vidlpro_jax.prompts import Prompts, load_prompts

MAX_DESCRIPTION_CHARACTERS = 50_000


@dataclasses.dataclass(frozen=True)
class Session:
    """`videos` maps the name that the page shows to the file.

    `--vidlpro` names either an embedding model, `vidlpro`, or a `phase_model`.
    """

    videos: dict[str, Path]
    vidlpro: Embedder | None
    pitvqa: "pitvqa_jax.Model | None"
    prompts: Prompts
    phase_model: PhaseModel | None = None

    @property
    def synthetic(self) -> bool:
        models = self.vidlpro, self.phase_model, self.pitvqa
        return any(model.synthetic for model in models if model)


@dataclasses.dataclass(frozen=True)
class Recording:
    path: Path
    seconds: float

    @property
    def last_second(self) -> int:
        return max(int(np.ceil(self.seconds)) - 1, 0)

    def within(self, time: float | None) -> int:
        return min(max(int(time or 0), 0), self.last_second)

    def frame(self, time: float, short_side: int | None = None) -> np.ndarray:
        return video.Recording(self.path).frame_at(1000 * time, short_side)


def open_recording(path: Path) -> Recording:
    next(video.read_frames(path, [0]))  # A file that does not decode is refused now.
    return Recording(path, video.probe(path).duration_ms / 1000)


def open_session(
    videos: Sequence[str], vidlpro: str | None, pitvqa: str | None, prompts: str
) -> Session:
    paths = list(dict.fromkeys(path for source in videos for path in find_videos(source)))
    uses, described = collections.Counter(path.name for path in paths), load_prompts(prompts)
    model = vidlpro_jax.load(vidlpro) if vidlpro else None
    fitted = model if isinstance(model, PhaseModel) else None
    return Session(
        {path.name if uses[path.name] == 1 else str(path): path for path in paths},
        require_embedder(model, vidlpro) if vidlpro and not fitted else None,
        pitvqa_jax.load(pitvqa) if pitvqa else None,
        described,
        fitted,
    )


def prompts_as_text(prompts: Prompts) -> str:
    pairs = ((label, text) for label, texts in prompts.items() for text in texts)
    return "\n".join(
        " ".join(f"{label.replace(':', ' ')}: {text}".split()) for label, text in pairs
    )


def prompts_from_text(text: str) -> Prompts:
    """Lines of `phase: description`. A phase alone describes itself."""
    if len(text) > MAX_DESCRIPTION_CHARACTERS:
        raise UserError(f"The descriptions are over {MAX_DESCRIPTION_CHARACTERS:,} characters.")
    prompts: Prompts = {}
    for number, line in enumerate(text.splitlines(), 1):
        label, _, description = (part.strip() for part in line.partition(":"))
        if label:
            prompts.setdefault(label, []).append(description or label)
        elif description:
            raise UserError(f"Line {number} needs the name of a phase before its colon.")
    if not prompts:
        raise UserError("Describe at least one phase, as in “Clipping: a clip closes the duct”.")
    return prompts
