"""The models, the videos and the folders that the viewer was started with."""

import collections
import contextlib
import dataclasses
import logging
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import platformdirs

import pitvqa_jax
import vidlpro_jax
from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, find_cases
from surgical_jax.media.cases.case import safe_name
from surgical_jax.media.identity import sampled_hash
from surgical_jax.storage.cache import digest
from surgical_jax.storage.files import PathLike, whole_directory
from surgical_viewer.catalogue import LeftOut
from vidlpro_jax.archive.results import Archive, read_archive
from vidlpro_jax.inference.embedder import Embedder, require_embedder
from vidlpro_jax.labels.folder import DRAFTS
from vidlpro_jax.labels.stored import Drafts
from vidlpro_jax.phases.model import PhaseModel
from vidlpro_jax.prompts import Prompts, load_prompts
from vidlpro_jax.screening.finding import Screener

logger = logging.getLogger(__name__)

MAX_DESCRIPTION_CHARACTERS = 50_000


def _is_about(labels: Path, cases: Collection[Case]) -> bool:
    """Whether most of the videos that it has labels for are moved or copied among these."""
    by_name, drafts = collections.defaultdict(list), Drafts(labels / DRAFTS)
    for case in cases:
        by_name[case.path.name].append(case)
    with contextlib.suppress(UserError, OSError):
        drafts.refresh()
        found = sum(
            any(
                os.path.realpath(case.path) != key and sampled_hash(case) == draft.content
                for case in by_name[Path(draft.video).name]
            )
            for key, draft in drafts.cases.items()
        )
        return 2 * found > len(drafts.cases)
    return False


def default_labels(
    videos: Sequence[PathLike], timelines: Archive | None = None, cases: Collection[Case] = ()
) -> Path:
    """A folder for each folder of videos, so that one procedure's model never reads another's.

    Videos inside a folder that has been labelled before share its corrections. If their
    `cases` were labelled in another place, they start with a copy of that one's.
    """
    if timelines:
        return timelines.open_labels().path
    paths = [Path(video).resolve() for video in videos]
    folders = [path if path.is_dir() else path.parent for path in paths]
    home = platformdirs.user_data_path("surgical-jax") / "labels"
    if not folders:
        return home / "uploads"
    shared = Path(os.path.commonpath(folders))
    homes = [home / f"{safe_name(x.name)}-{digest(str(x))[:8]}" for x in (shared, *shared.parents)]
    if found := next(filter(Path.exists, homes), None):
        return found
    latest_first = sorted(home.glob(f"*/{DRAFTS}"), key=os.path.getmtime, reverse=True)
    if earlier := next((x.parent for x in latest_first if _is_about(x.parent, cases)), None):
        with whole_directory(homes[0]) as draft:
            shutil.copytree(earlier, draft, dirs_exist_ok=True)
        logger.info("These videos were labelled in another place. Copied from %s.", earlier)
    return homes[0]


@dataclasses.dataclass(frozen=True)
class Session:
    """`--vidlpro` names either an embedding model, `vidlpro`, or a `phase_model`.

    Attributes:
        videos: Each case, under the name that the page shows.
        labels: The folder for corrections.
        timelines: What `vidlpro phases FOLDER` has computed.
        screener: Finds the stretches outside the body.
        backbone, fps: For a fit. By default, those of the phase model in use.
        cache: A folder for the videos' vectors, or True for the user's cache folder.
    """

    videos: dict[str, Case]
    vidlpro: Embedder | None
    pitvqa: "pitvqa_jax.Model | None"
    prompts: Prompts
    phase_model: PhaseModel | None = None
    labels: Path = dataclasses.field(default_factory=lambda: default_labels([]))
    timelines: Archive | None = None
    screener: Screener | None = None
    backbone: str | None = None
    fps: float | None = None
    cache: bool | Path = True

    @property
    def synthetic(self) -> bool:
        models = self.vidlpro, self.phase_model, self.pitvqa
        return any(model.synthetic for model in models if model)


def named_cases(videos: Sequence[PathLike], cases: PathLike = "files") -> dict[str, Case]:
    """Each under the shortest of its names that no other has. A bad case is `LeftOut`."""
    skipped: list[dict[str, str]] = []
    found = (case for source in videos for case in find_cases(source, cases, skipped=skipped))
    by_parts = {tuple(part.resolve() for part in case): case for case in found}
    for each in skipped:
        logger.warning("%s is left out. %s", each["source"], each["reason"])
        path = Path(each["source"])
        by_parts.setdefault((path.resolve(),), LeftOut(path.name, (path,), reason=each["reason"]))
    unique = by_parts.values()
    names = [(case.path.name, case.name, str(case.path)) for case in unique]
    if cases != "files":  # Then the folder or the table names the case, and its file does not.
        names = [its_names[1:] for its_names in names]  # type: ignore[misc]
    uses = collections.Counter(name for its_names in names for name in set(its_names))
    return {
        next((name for name in its_names if uses[name] == 1), its_names[-1]): case
        for its_names, case in zip(names, unique, strict=True)
    }


def read_timelines(folder: Path) -> Archive:
    archive = read_archive(folder)
    if archive.command != "phases":
        raise UserError(
            f"`vidlpro {archive.command}` made {folder}. For --timelines, name the output of "
            "`vidlpro phases FOLDER`."
        )
    return archive


def open_session(
    videos: Sequence[str],
    vidlpro: str | None,
    pitvqa: str | None,
    prompts: str,
    cases: str = "files",
    dtype: str = "auto",
) -> Session:
    found, described = named_cases(videos, cases), load_prompts(prompts)
    model = vidlpro_jax.load(vidlpro, dtype=dtype) if vidlpro else None
    fitted = model if isinstance(model, PhaseModel) else None
    return Session(
        found,
        require_embedder(model, vidlpro) if vidlpro and not fitted else None,
        pitvqa_jax.load(pitvqa, dtype=dtype) if pitvqa else None,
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
