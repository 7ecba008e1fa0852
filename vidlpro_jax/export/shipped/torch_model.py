"""VidLPRO in PyTorch. Start at the class `VidLPRO`, at the end.

For research only. This is not a medical device.
"""

from collections.abc import Iterable, Sequence

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from surgical_jax.export.shipped.folders import Exported
from surgical_jax.export.shipped.layers import (
    ACTIVATIONS,
    Attention,
    BertEmbeddings,
    BertLayer,
    Config,
    Vit,
    table,
)
from vidlpro_jax.export.shipped.inputs import RgbFrame, resize_clip, tokenize


class TimeAttention(nn.Module):
    """Each token attends to the tokens at its position in the clip's other frames."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.attention, self.gate = Attention(config.width, config.heads), table(config.width)

    def forward(self, x: Tensor, frames: int, strength: Tensor, bias: Tensor | None) -> Tensor:
        """`x` is [clips * frames, tokens, width]."""
        _, tokens, width = x.shape
        tracks = self.norm(x).reshape(-1, frames, tokens, width).transpose(1, 2)
        attended = self.attention(tracks.reshape(-1, frames, width), mask=bias)
        attended = attended.reshape(-1, tokens, frames, width).transpose(1, 2)
        return x + strength * self.gate * attended.reshape(x.shape)


class VideoEncoder(nn.Module):
    """The image tower on each frame, with attention across frames after its layers."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.image = config, Vit(config.vision)
        layers = range(config.first_time_layer, config.vision.layers)
        self.time = nn.ModuleDict({str(n): TimeAttention(config.vision) for n in layers})
        self.frame_embedding = table(config.frames, config.vision.width)

    def _frame_embeddings(self, places: Tensor) -> Tensor:
        """The learnt ones, interpolated linearly to this clip's number of frames."""
        count = len(self.frame_embedding)
        centres = ((places + 0.5) * count / (places[-1] + 1) - 0.5).clamp(0, count - 1)
        distances = (centres[:, None] - torch.arange(count, device=places.device)).abs()
        return F.relu(1 - distances).to(self.frame_embedding.dtype) @ self.frame_embedding

    def _focus_bias(self, places: Tensor) -> Tensor:
        """[1, heads, 1, frames]. It draws each head to its own moment of the clip."""
        angles = torch.linspace(0, torch.pi, self.config.vision.heads, device=places.device)
        distances = ((1 - angles.cos())[:, None] / 2 - places / places[-1].clamp(min=1)).abs()
        return -self.config.time_focus * distances[None, :, None]

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        """All tokens [clips, frames * tokens, width], and summaries [clips, frames, width]."""
        config, size = self.config, self.config.vision.image_size
        if clips.dtype != torch.uint8 or clips.shape[2:] != (size, size, 3):
            raise ValueError(
                f"Clips are uint8 [clips, frames, {size}, {size}, 3], not {clips.dtype} "
                f"{list(clips.shape)}. Use prepare_clips."
            )
        count, frames = clips.shape[:2]
        x = self.image.embed(clips.flatten(0, 1))
        places = torch.arange(frames, device=clips.device)
        # A single frame gets the image tower alone. As a factor, this holds in a traced graph too.
        several = places[-1].clamp(max=1).to(x.dtype)
        bias = self._focus_bias(places).to(x.dtype) if config.time_focus else None
        for index in range(config.vision.layers):
            if index == (config.frame_embedding_layer or config.first_time_layer):
                x = x + several * self._frame_embeddings(places).repeat(count, 1)[:, None]
            x = self.image.block(index, x)
            if index >= config.first_time_layer:
                x = self.time[str(index)](x, frames, several, bias)
        tokens = self.image.finish(x)
        if config.pooling == "mean":
            summaries = self.image.mean_of_patches(x)
        else:
            summaries = tokens[:, 0] if config.vision.class_token else self.image.pooled(x)
        return tokens.reshape(count, -1, x.shape[2]), summaries.reshape(count, frames, -1)


class WordHead(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.transform, self.activation = nn.Linear(config.width, config.width), config.activation
        self.norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.bias = table(config.vocabulary)

    def forward(self, x: Tensor, words: Tensor) -> Tensor:
        x = self.norm(ACTIVATIONS[self.activation](self.transform(x)))
        return F.linear(x, words, self.bias)


class TextEncoder(nn.Module):
    """BERT, cut in two: the lower layers read the text, and the upper ones also see the video."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.text_layers = config.text.layers - config.fusion_layers
        widths = [None] * self.text_layers + [config.vision.width] * config.fusion_layers
        self.layer = nn.ModuleList(BertLayer(config.text, width) for width in widths)
        self.embeddings, self.word_head = BertEmbeddings(config.text), WordHead(config.text)

    @staticmethod
    def _mask(x: Tensor, lengths: Tensor) -> Tensor:
        return torch.arange(x.shape[1], device=x.device) < lengths[:, None, None, None]

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        x, mask = self.embeddings(tokens), self._mask(tokens, lengths)
        for layer in self.layer[: self.text_layers]:
            x, _ = layer(x, mask)
        return x

    def fuse(self, x: Tensor, lengths: Tensor, video: Tensor) -> Tensor:
        """With several texts for each clip, a clip's texts are consecutive rows of `x`."""
        for layer in self.layer[self.text_layers :]:
            x, _ = layer(x, self._mask(x, lengths), layer.cross_attention.keys_values(video))
        return x

    def word_logits(self, fused: Tensor) -> Tensor:
        """For a masked-word loss of your own."""
        return self.word_head(fused, self.embeddings.words)


class Heads(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.video_projection = nn.Linear(config.vision.width, config.embedding_size)
        self.text_projection = nn.Linear(config.text.width, config.embedding_size)
        self.match = nn.Linear(config.text.width, 1)
        self.temperature = table().requires_grad_(False)  # Fixed, as in the paper.


class VidLPRO(Exported):
    """Made by `VidLPRO.load()`. Clips are uint8 [clips, frames, size, size, 3] of any length."""

    def __init__(self, config: Config, tokenizer: Tokenizer) -> None:
        super().__init__(config, tokenizer)
        self.video, self.text = VideoEncoder(config.model), TextEncoder(config.model)
        self.heads = Heads(config.model)

    def prepare_clips(self, clips: Iterable[Iterable[RgbFrame]]) -> Tensor:
        """Each clip is equally many RGB frames of any size: arrays, tensors or Pillow images."""
        sizes = self.config.preprocessing.short_side, self.config.preprocessing.image_size
        return torch.stack([torch.from_numpy(resize_clip(frames, *sizes)) for frames in clips])

    def tokenize(self, texts: str | Sequence[str]) -> tuple[Tensor, Tensor]:
        arrays = tokenize(self.tokenizer, texts, self.config.model.text.max_positions)
        tokens, lengths = (torch.from_numpy(x).to(self.heads.temperature.device) for x in arrays)
        return tokens, lengths

    def encode_video(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens that the fusion layers see, and unit vectors."""
        tokens, summaries = self.video(clips.to(self.heads.temperature.device))
        frames = F.normalize(self.heads.video_projection(summaries), dim=-1)
        return tokens, F.normalize(frames.mean(1), dim=-1)

    def encode_text(self, tokens: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The fusion layers' input, and unit vectors."""
        hidden = self.text(tokens, lengths)
        return hidden, F.normalize(self.heads.text_projection(hidden[:, 0]), dim=-1)

    def match_logits(self, hidden: Tensor, lengths: Tensor, video: Tensor) -> Tensor:
        """[clips, texts for each clip]."""
        fused = self.text.fuse(hidden, lengths, video)
        return self.heads.match(fused[:, 0]).reshape(len(video), -1)

    def embed_videos(self, clips: Tensor) -> Tensor:
        return self.encode_video(clips)[1]

    def embed_tokens(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        return self.encode_text(tokens, lengths)[1]

    def embed_texts(self, texts: str | Sequence[str]) -> Tensor:
        return self.embed_tokens(*self.tokenize(texts))

    def can_match(self) -> bool:
        """False if its training run found that the matching head had not learnt."""
        measured = self.config.matching
        return not measured or measured.learnt or hasattr(self.config, "fine_tuned_on")

    def match(self, clips: Tensor, texts: str | Sequence[str]) -> Tensor:
        """The matching head's probability that each text describes each clip, [clips, texts]."""
        if not self.can_match():
            raise ValueError("The matching head has not learnt. Fine-tune, save and load again.")
        tokens, lengths = self.tokenize(texts)
        hidden, videos = self.text(tokens, lengths), self.encode_video(clips)[0]
        return torch.cat([self.match_logits(hidden, lengths, x[None]) for x in videos]).sigmoid()

    def forward(self, clips: Tensor, captions: Sequence[str]) -> dict[str, Tensor]:
        """The contrastive and the matching loss of clips with a caption each."""
        tokens, lengths = self.tokenize(captions)
        video_tokens, video = self.encode_video(clips)
        hidden, text = self.encode_text(tokens, lengths)
        own = torch.arange(len(tokens), device=tokens.device)
        wrong = (tokens[:, None] != tokens).any(-1)  # Identical captions are not negatives.
        logits = video @ text.T / self.heads.temperature
        logits = logits.masked_fill(~wrong & (own[:, None] != own), -torch.inf)
        contrastive = (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2

        other = (torch.rand(wrong.shape, device=own.device) + wrong).argmax(1)
        rows, has_other = torch.stack([own, other], 1).flatten(), wrong.any(1)
        right, false = self.match_logits(hidden[rows], lengths[rows], video_tokens).T
        matching = (F.softplus(-right) + has_other * F.softplus(false)).mean()
        return {"contrastive": contrastive, "matching": matching}
