"""VidLPRO from transformers' BEiT and BERT, with the same mathematics as ours."""

import functools
from typing import Any

import torch
import transformers
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.models.bert.modeling_bert import BertAttention

from benchmarks.baselines import torch_running as running
from benchmarks.workload import Contender, Workload

_MASK_ID = 103


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


class TimeAttention(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.frames, self.heads = work.frames, work.heads
        self.norm = nn.LayerNorm(work.width, 1e-12)
        self.qkv, self.out = (
            nn.Linear(work.width, 3 * work.width),
            nn.Linear(work.width, work.width),
        )
        self.gate = nn.Parameter(torch.full((work.width,), 0.02))

    def forward(self, x: Tensor) -> Tensor:
        pattern = "(b f) t (k h d) -> k (b t) h f d"
        parts = rearrange(self.qkv(self.norm(x)), pattern, f=self.frames, k=3, h=self.heads)
        attended = F.scaled_dot_product_attention(*parts.unbind())
        joined = rearrange(attended, "(b t) h f d -> (b f) t (h d)", t=x.shape[1])
        return x + self.gate * self.out(joined)


class VideoEncoder(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        config = transformers.BeitConfig(
            image_size=work.image_size,
            patch_size=work.patch_size,
            use_relative_position_bias=True,
            attn_implementation="sdpa",
            **running.sizes(work),
        )
        self.image = transformers.BeitModel(config, add_pooling_layer=False)
        self.time = nn.ModuleList(TimeAttention(work) for _ in range(work.layers))
        self.frame_embedding = nn.Parameter(torch.zeros(work.frames, 1, work.width))
        self.norm = nn.LayerNorm(work.width, 1e-12)
        self.projection = nn.Linear(work.width, work.embedding_size)

        # Hooks leave the stock forward pass as it is, in every version of transformers.
        blocks = [m for m in self.image.modules() if type(m).__name__ == "BeitLayer"]
        blocks[0].register_forward_pre_hook(self._add_frame_embedding)
        for index, block in enumerate(blocks):
            block.register_forward_hook(functools.partial(self._attend_in_time, index))

    def _add_frame_embedding(self, _: nn.Module, inputs: tuple) -> tuple:
        x = inputs[0].unflatten(0, (-1, len(self.frame_embedding))) + self.frame_embedding
        return x.flatten(0, 1), *inputs[1:]

    def _attend_in_time(self, index: int, _: nn.Module, inputs: tuple, output: Any) -> Any:
        x = self.time[index](_first(output))
        return (x, *output[1:]) if isinstance(output, tuple) else x

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.norm(self.image(clips.flatten(0, 1)).last_hidden_state)
        tokens = tokens.unflatten(0, clips.shape[:2])
        frames = F.normalize(self.projection(tokens[:, :, 0]), dim=-1)
        return tokens.flatten(1, 2), F.normalize(frames.mean(1), dim=-1)


class Pretraining(nn.Module):
    """A clip's three texts go through fusion together, and logits are only at masked places."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.video = VideoEncoder(work)
        config = transformers.BertConfig(
            vocab_size=work.caption_words, attn_implementation="sdpa", **running.sizes(work)
        )
        self.text = transformers.BertForMaskedLM(config)
        self.cross = nn.ModuleList(
            BertAttention(config, is_cross_attention=True) for _ in range(work.fusion_layers)
        )
        self.projection = nn.Linear(work.width, work.embedding_size)
        self.match = nn.Linear(work.width, 1)

    def read(self, tokens: Tensor, visible: Tensor) -> Tensor:
        x = self.text.bert.embeddings(tokens)
        for layer in self.text.bert.encoder.layer[: -len(self.cross)]:
            x = _first(layer(x, visible))
        return x

    def fuse(self, x: Tensor, visible: Tensor, video: Tensor) -> Tensor:
        layers = self.text.bert.encoder.layer[-len(self.cross) :]
        for layer, cross in zip(layers, self.cross, strict=True):
            x = _first(cross(_first(layer.attention(x, visible)), None, video))
            x = layer.feed_forward_chunk(x)
        return x

    def forward(self, clips: Tensor, tokens: Tensor) -> Tensor:
        (count, length), device = tokens.shape, tokens.device
        rows, visible = torch.arange(count, device=device), (tokens != 0)[:, None, None]
        chosen = torch.rand(count, length - 2, device=device).argsort()[:, : length // 2 - 1] + 1
        targets, action = tokens.gather(1, chosen), torch.rand(chosen.shape, device=device)
        words = torch.randint_like(targets, _MASK_ID + 1, self.text.config.vocab_size)
        shown = torch.where(action < 0.8, _MASK_ID, torch.where(action < 0.9, words, targets))
        both = torch.cat([tokens, tokens.scatter(1, chosen, shown)])
        plain, masked = self.read(both, visible.repeat(2, 1, 1, 1)).chunk(2)

        video_tokens, video = self.video(clips)
        similarity = video @ F.normalize(self.projection(plain[:, 0]), dim=-1).T / 0.07
        vtc = (F.cross_entropy(similarity, rows) + F.cross_entropy(similarity.T, rows)) / 2

        other = (rows + torch.randint_like(rows, 1, count)) % count
        fused = self.fuse(
            torch.cat([plain, plain[other], masked]),
            torch.cat([visible, visible[other], visible]),
            video_tokens.repeat(3, 1, 1),
        )
        belongs = (torch.arange(2 * count, device=device) < count).float()
        vtm = F.binary_cross_entropy_with_logits(self.match(fused[: 2 * count, 0])[:, 0], belongs)
        logits = self.text.cls(fused[2 * count :][rows[:, None], chosen])
        return vtc + 2 * vtm + F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def vidlpro_train(work: Workload, compiled: bool = False, dtype: str = "auto") -> Contender:
    clips, tokens = map(running.loaded, (work.pixels(work.clips, work.frames), work.captions()))

    def inputs() -> tuple:
        return running.pixel_values(clips), running.tokens_on_device(tokens)

    model = Pretraining(work)
    return running.training(model, inputs, work.clips, 0.02, work.steps, compiled, dtype)


def vidlpro_embed(work: Workload, compiled: bool = False, dtype: str = "auto") -> Contender:
    model, clips = VideoEncoder(work), running.loaded(work.pixels(work.clips, work.frames))

    def embed() -> Tensor:
        batches = (
            running.pixel_values(clips).to(running.float_type(dtype)) for _ in range(work.steps)
        )
        return torch.cat([model(batch)[1] for batch in batches]).cpu()

    compile_ = model.compile if compiled else None
    return running.predicting(model, embed, work.steps * work.clips, compile_, dtype)
