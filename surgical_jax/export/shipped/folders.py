"""Loading and saving a PyTorch export."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from surgical_jax.export.shipped.layers import Config
from surgical_jax.export.shipped.text import SAVED_NOTICE, read_tokenizer
from surgical_jax.operations import hashed_names


class Exported(nn.Module):
    """A model that lives in a folder. `config` is its config.json, with attributes for keys."""

    def __init__(self, config: Config, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.config, self.tokenizer = config, tokenizer
        self._files: dict[str, bytes] = {}

    @classmethod
    def from_parts(
        cls, config: Mapping[str, Any], tokenizer: str, tensors: Mapping[str, Tensor]
    ) -> Self:
        settings = json.loads(json.dumps(config), object_hook=lambda keys: Config(**keys))
        with torch.device("meta"):  # No time or memory goes on a random start.
            model = cls(settings, read_tokenizer(tokenizer))
        model.load_state_dict({name: x.float() for name, x in tensors.items()}, assign=True)
        return model.eval()

    @classmethod
    def load(cls, folder: str | Path = Path(__file__).parent) -> Self:
        """In float32 and evaluation mode, on the CPU. By default, from this file's folder."""
        folder = Path(folder).expanduser()
        kept = [path for path in folder.iterdir() if path.suffix in (".json", ".md", ".py")]
        files = {path.name: path.read_bytes() for path in kept}
        tensors = safetensors.torch.load_file(folder / "model.safetensors")
        config, tokenizer = json.loads(files["config.json"]), files["tokenizer.json"].decode()
        model = cls.from_parts(config, tokenizer, tensors)
        model._files = files
        return model

    def save(
        self, folder: str | Path, trained_on: Iterable[str] = (), overwrite: bool = False
    ) -> None:
        """Writes a folder that `load` and surgical-jax both read.

        `trained_on` names the operations that you fine-tuned on, for surgical-jax's leak checks.
        Only their hashes are saved.
        """
        folder, config = Path(folder).expanduser(), json.loads(self._files["config.json"])
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not overwrite:
            raise FileExistsError(f"{folder} holds files. Name another, or pass overwrite=True.")
        names = [trained_on] if isinstance(trained_on, str) else map(str, trained_on)
        config["fine_tuned_on"] = hashed_names([*config.get("fine_tuned_on", ()), *names])
        card = self._files.get("MODEL_CARD.md", b"").decode().removeprefix(SAVED_NOTICE)
        texts = {"config.json": json.dumps(config, indent=2), "MODEL_CARD.md": SAVED_NOTICE + card}
        tensors = {name: x.float().cpu().contiguous() for name, x in self.state_dict().items()}
        with tempfile.TemporaryDirectory(dir=folder) as temporary:  # A failure replaces nothing.
            draft = Path(temporary)
            for name, content in (self._files | {k: v.encode() for k, v in texts.items()}).items():
                (draft / name).write_bytes(content)
            safetensors.torch.save_file(tensors, draft / "model.safetensors", {"format": "pt"})
            shutil.copymode(draft / "config.json", draft / "model.safetensors")
            for path in sorted(draft.iterdir()):
                path.replace(folder / path.name)
