"""PitVQA++ in PyTorch: it answers questions about a surgical frame, and can be fine-tuned.

model = PitVQA.load()
for reply in model.ask("frame.png", ["Which phase is this?"]):
    print(reply.answer, reply.entropy, reply.referred, reply.reason)

For research only. This is not a medical device.
"""

import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pitvqa_jax.export.shipped.asking import Asking, after_fine_tuning, encode_pair, read_processor
from pitvqa_jax.export.shipped.network import Network
from pitvqa_jax.inference.processing import Processor
from surgical_jax.meanings import says_absent
from surgical_jax.media.images import ImageLike

_WATCHED_VALUES = 256


def _sample(parameter: Tensor) -> Tensor:
    """Enough of its values to notice a training step. An odd stride meets every column."""
    return parameter.detach().flatten()[:: parameter.numel() // _WATCHED_VALUES | 1]


class PitVQA(Network, Asking):
    """`ask` answers, calling the model gives the training loss, and `save` keeps the result.

    As loaded, the parameters that require gradients are those that its last run trained.
    """

    @classmethod
    def from_parts(
        cls, config: Mapping[str, Any], tokenizer: str, tensors: Mapping[str, Tensor]
    ) -> Self:
        model = super().from_parts(config, tokenizer, tensors)
        model._stored, model._processor = config, read_processor(config, tokenizer)
        model._samples = {name: _sample(x).clone() for name, x in model.named_parameters()}
        model._taught = {}
        # A run freezes the image encoder or a layer whole, but lists only the unchanged pieces.
        parts = re.findall(r"vision/|grounded/\w+/", " ".join(config["training"]["frozen"]))
        frozen = tuple(re.sub("[_/]", ".", part) for part in parts)
        adapted = config["model"]["adapters"]["method"] != "full"
        for name, parameter in model.named_parameters():
            beside_adapters = adapted and name.startswith("decoder.") and ".adapter." not in name
            parameter.requires_grad_(not (beside_adapters or name.startswith(frozen)))
        return model

    def train(self, mode: bool = True) -> Self:
        """A frozen image encoder gets no dropout."""
        super().train(mode)
        self.vision.train(mode and any(x.requires_grad for x in self.vision.parameters()))
        return self

    def prepare_images(self, images: Iterable[ImageLike], crop: bool | None = None) -> Tensor:
        """uint8 [frames, size, size, 3], cropped and resized as `ask` does it."""
        return torch.from_numpy(np.stack([self._processor.pixels(x, crop) for x in images]))

    def forward(self, images: Tensor, questions: Sequence[str], answers: Sequence[str]) -> Tensor:
        """The mean cross-entropy of each answer's tokens, averaged over the batch.

        `images` come from `prepare_images`, and each has one question and its answer.
        """
        triples = zip(images, questions, answers, strict=True)
        pairs = [encode_pair(self._processor, question, answer) for _, question, answer in triples]
        if torch.is_grad_enabled():
            for question, answer in zip(questions, answers, strict=True):
                self._taught[question] = self._taught.get(question) or says_absent(answer)
        device, texts = self.decoder.words.device, [torch.tensor([*p, *a]) for p, a in pairs]
        tokens = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True).to(device)[:, None]
        lengths = torch.tensor([[len(p), len(a)] for p, a in pairs], device=device)
        prompt, answer = lengths[:, :1], lengths[:, 1:]
        x = self.hidden_states(self.encode_images(images.to(device)), tokens[..., :-1], prompt)
        following = torch.arange(1, tokens.shape[2], device=device)
        scored = (following >= prompt) & (following < prompt + answer)
        logits, targets = self.decoder.logits(x[:, 0][scored]), tokens[:, 0, 1:][scored]
        losses = F.cross_entropy(logits.float(), targets, reduction="none")
        return (losses / answer.expand_as(scored)[scored]).sum() / len(pairs)

    def run_step(self, step: str, *inputs: Any) -> Sequence[Any]:
        if self.training:
            raise RuntimeError("Dropout would change the answers. Call model.eval() before asking.")
        device = self.decoder.words.device
        with torch.no_grad():
            outputs = getattr(self, step)(*(torch.as_tensor(x, device=device) for x in inputs))
        first, *state = [outputs] if isinstance(outputs, Tensor) else outputs
        return first.float().cpu().numpy(), *state

    def _current_config(self) -> Mapping[str, Any]:
        """config.json, less what was fitted to weights that have changed since they were loaded."""
        parameters = dict(self.named_parameters())
        changed = [
            name
            for name, then in self._samples.items()
            if name not in parameters
            or not torch.equal(then.to(parameters[name]), _sample(parameters[name]))
        ]
        if not changed:
            return self._stored
        vision_changed = any(name.startswith("vision.") for name in changed)
        warnings.warn(
            "The weights have changed, so the model has no referral threshold"
            + " and no check for unfamiliar pictures" * vision_changed
            + ". To fit them, save it, then run `pitvqa export` and `pitvqa calibrate`.",
            stacklevel=1,
        )
        return after_fine_tuning(self._stored, self._taught, vision_changed)

    @property
    def processor(self) -> Processor:
        config, loaded = self._current_config(), self._processor
        return loaded if config is self._stored else read_processor(config, loaded.tokenizer)

    def save(
        self, folder: str | Path, trained_on: Iterable[str] = (), overwrite: bool = False
    ) -> None:
        """`trained_on` names the operations that you fine-tuned on, for leak checks."""
        self._files["config.json"] = json.dumps(self._current_config()).encode()
        super().save(folder, trained_on, overwrite)
