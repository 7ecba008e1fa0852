"""From a run's config to its model: the architecture, its tokenizer and its first weights."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from input_pipeline.questions.records import QuestionRecords
from pitvqa_jax.modeling.adapters import AdapterConfig, choose_adapters, merged_kernel
from pitvqa_jax.modeling.gpt2 import Gpt2Config
from pitvqa_jax.modeling.model import PitVqa, PitVqaConfig, VideoConfig, is_adapter, param_shapes
from pitvqa_jax.modeling.objective import make_objective
from pitvqa_jax.modeling.text import MAX_ANSWER_TOKENS, MAX_PROMPT_TOKENS
from pitvqa_jax.training.packing import pack, round_up
from pitvqa_jax.training.run_config import PitVqaRunConfig
from pitvqa_jax.weights import convert
from pitvqa_jax.weights.bundle import KIND, as_description
from pitvqa_jax.weights.vidlpro_eye import find_vidlpro_eye
from surgical_jax.errors import UserError
from surgical_jax.media.question_clips import CLIP_FRAMES
from surgical_jax.nn.bert import BertConfig
from surgical_jax.nn.vit import VitConfig
from surgical_jax.training import recipe
from surgical_jax.training.objective import Batch, Objective, lowest_layers
from surgical_jax.weights import bundle
from surgical_jax.weights.mapping import LazyParams
from surgical_jax.weights.provenance import Provenance, backbone_provenance, combined
from surgical_jax.weights.tokenizer import END_OF_TEXT, Tokenizer, byte_tokenizer, load_tokenizer
from surgical_jax.weights.towers.families import IMAGENET_PIXELS
from surgical_jax.weights.vit import load_vit, read_vit_config

_POSITIONS = MAX_PROMPT_TOKENS + MAX_ANSWER_TOKENS


@dataclasses.dataclass(frozen=True)
class Start:
    """`weights()` gives those that do not start at random."""

    model: PitVqaConfig
    tokenizer: Tokenizer
    weights: Callable[[], LazyParams]
    provenance: Provenance
    answer_tokens: int = 0  # The longest answer that the weights can already give.
    clip_seconds: tuple[float, ...] = ()  # As in `Preprocessing`, of the clips that they know.


def starting_point(
    config: PitVqaRunConfig, texts: Iterable[str] = (), clips: bool = False
) -> Start:
    """Reads settings and the tokenizer, but no weights. `texts` are for a new tokenizer."""
    recipe.check_range(config, "model.decoder_dropout", 0, 0.9)
    recipe.check_range(config, "data.clip_frames", 1, CLIP_FRAMES)
    clips = clips and config.data.clip_frames > 1
    start = (
        _from_bundle(config) if config.train.init_from else _from_backbones(config, texts, clips)
    )
    if clips and start.model.video.frames == 1:
        raise UserError(
            f"The records hold clips, and {config.train.init_from} looks at single frames. Start "
            "from the backbones, or set data.clip_frames=1 to learn from each clip's middle frame."
        )
    start.tokenizer.token_id(END_OF_TEXT)
    if start.model.max_positions < _POSITIONS:
        raise UserError(
            f"The text models have {start.model.max_positions} positions, and the longest "
            f"question and answer need {_POSITIONS}. Name other backbones."
        )
    return start


def _adapted(model: PitVqaConfig, config: PitVqaRunConfig) -> PitVqaConfig:
    decoder = dataclasses.replace(model.decoder, dropout=config.model.decoder_dropout)
    adapters = choose_adapters(decoder.layers, decoder.width, **config.adapters)
    return dataclasses.replace(model, decoder=decoder, adapters=adapters)


def _pretrained_tower(config: PitVqaRunConfig, size: int) -> VitConfig:
    source = config.model.vision_init
    tower = read_vit_config(source, size)
    # Any other tower, and one that a run has trained, keeps the statistics that it has learnt with.
    plain = (tower.kind, tower.pixel_mean) == (VitConfig.kind, VitConfig.pixel_mean)
    if config.model.imagenet_pixels and plain and not backbone_provenance(source).operations:
        return dataclasses.replace(tower, **IMAGENET_PIXELS)
    return tower


def _from_backbones(config: PitVqaRunConfig, texts: Iterable[str], clips: bool) -> Start:
    chosen, small = config.model, config.model.random
    for key in small:
        recipe.check_range(config, f"model.random.{key}", 1)
    if chosen.decoder_init and chosen.tokenizer:
        raise UserError("model.decoder_init brings its own tokenizer. Unset model.tokenizer.")
    sizes = {key: small[key] for key in ("width", "heads", "layers")}
    sizes["mlp_width"] = 2 * small.width
    if chosen.decoder_init:
        decoder = convert.read_gpt2_config(chosen.decoder_init)
        tokenizer = load_tokenizer(chosen.decoder_init)
    else:
        tokenizer = load_tokenizer(chosen.tokenizer) if chosen.tokenizer else byte_tokenizer(texts)
        decoder = Gpt2Config(len(tokenizer), max_positions=_POSITIONS, **sizes)
    if chosen.grounded_init:
        grounded = convert.read_grounded_config(chosen.grounded_init)
    else:
        plain: dict[str, Any] = {"token_types": 0, "dropout": 0.0, "attention_dropout": 0.0}
        grounded = BertConfig(max_positions=_POSITIONS, **plain, **sizes)
    if chosen.grounded_layers is not None:
        recipe.check_range(config, "model.grounded_layers", 1, grounded.layers)
    layers = chosen.grounded_layers or grounded.layers
    grounded = dataclasses.replace(grounded, vocabulary=decoder.vocabulary, layers=layers)
    size = (clips and config.data.clip_image_size) or config.data.image_size
    if eye := find_vidlpro_eye(chosen.vision_init):
        vision = eye.vision
    elif chosen.vision_init:
        vision = _pretrained_tower(config, size)
    else:
        vision = VitConfig(image_size=size, patch_size=small.patch_size, **sizes)
    video = VideoConfig()
    if clips and eye and eye.video.frames > 1:
        video = eye.video
    elif clips:  # New attention across frames does nothing until it trains.
        video = VideoConfig(config.data.clip_frames, vision.layers * chosen.freeze_vision)
    model = PitVqaConfig(vision, grounded, decoder, decoder_input=chosen.decoder_input, video=video)
    model = _adapted(model, config)

    def weights() -> LazyParams:
        shapes, loaded = param_shapes(model), LazyParams()
        if eye:
            loaded |= eye.weights(video)
        elif chosen.vision_init:
            loaded |= load_vit(chosen.vision_init, vision, shapes, video.tower)
        if chosen.grounded_init:
            shortened = chosen.grounded_layers is not None
            loaded |= convert.load_grounded(
                chosen.grounded_init, grounded, shapes, tokenizer, shortened
            )
        if chosen.decoder_init:
            loaded |= convert.load_gpt2(chosen.decoder_init, decoder, shapes)
        return loaded

    sources = ("" if eye else chosen.vision_init, chosen.grounded_init, chosen.decoder_init)
    origins = [*([eye.provenance] if eye else []), *map(backbone_provenance, filter(None, sources))]
    return Start(model, tokenizer, weights, combined(origins))


def _from_bundle(config: PitVqaRunConfig) -> Start:
    """Adapters of the same shape train on. Others are merged into GPT-2, beside fresh ones."""
    source = config.train.init_from
    stored = as_description(bundle.read_bundle_config(source, KIND), source)
    model = _adapted(stored.model, config)

    def weights() -> LazyParams:
        tensors = bundle.open_bundle_tensors(source)
        bundle.check_shapes(tensors, param_shapes(stored.model), source)
        lazy: LazyParams = {name: x.as_float32 for name, x in tensors.items()}
        if _ranks(stored.model.adapters) == _ranks(model.adapters):
            return lazy
        own = {name: reader for name, reader in lazy.items() if not is_adapter(name)}
        for layer in range(model.decoder.layers if len(own) < len(lazy) else 0):
            prefix = f"decoder/layer_{layer}/attention"
            own[f"{prefix}/qkv/kernel"] = functools.partial(_merged, lazy, prefix)
        return own

    tokenizer = load_tokenizer(bundle.locate_bundle(source))
    learnt = stored.preprocessing.answer_tokens, stored.preprocessing.clip_seconds
    return Start(model, tokenizer, weights, stored.training, *learnt)


def _ranks(adapters: AdapterConfig) -> tuple[tuple[int, ...], ...]:
    return adapters.lora_ranks, adapters.mora_sizes


def _merged(lazy: LazyParams, attention: str) -> np.ndarray:
    prefix = f"{attention}/adapter/"
    adapter = {name.removeprefix(prefix): lazy[name]() for name in lazy if name.startswith(prefix)}
    return np.asarray(merged_kernel(lazy[f"{attention}/qkv/kernel"](), adapter))


def frozen_parts(config: PitVqaRunConfig) -> tuple[str, ...]:
    frozen = list(lowest_layers("grounded/layer", config.model.frozen_grounded_layers))
    frozen += ["grounded/embeddings/"] if frozen else []
    return (*frozen, "vision/") if config.model.freeze_vision else tuple(frozen)


def standardises(config: PitVqaRunConfig) -> bool:
    """A bundle's grounded encoder has learnt its features as they are."""
    return config.model.standardise_features and not config.train.init_from


def unchanged_parts(config: PitVqaRunConfig, model: PitVqaConfig) -> tuple[str, ...]:
    """The frozen parts, less what starts from the data."""
    narrowed: dict[str, tuple[str, ...]] = {}
    if standardises(config):
        parts = "patches", "cls", "position", "layer_", "pool_norm", "registers", "pool/"
        in_video = *(f"image/{part}" for part in parts), "time_", "frame_embedding"
        narrowed["vision/"] = parts if model.video.frames == 1 else in_video
    if config.probe.steps:
        narrowed["grounded/layer_0/"] = "attention", "cross_attention_norm", "mlp"
    return tuple(part + rest for part in frozen_parts(config) for rest in narrowed.get(part, [""]))


def build_objective(config: PitVqaRunConfig, model: PitVqaConfig) -> Objective:
    recipe.check_range(config, "model.frozen_grounded_layers", 0, model.grounded.layers)
    recipe.check_range(config, "optimizer.adapter_rate_scale", 0)
    network = PitVqa(model, recipe.compute_settings(config))
    return make_objective(network, frozen_parts(config), config.optimizer.adapter_rate_scale)


def _planned_start(config: PitVqaRunConfig) -> Start:
    clips = False
    with contextlib.suppress(UserError):  # A plan needs no records, and reports missing ones.
        clips = bool(config.data.path) and QuestionRecords(config.data.path, "train").has_clips
    return starting_point(config, clips=clips)


def open_weights(config: PitVqaRunConfig) -> LazyParams:
    return _planned_start(config).weights()


def objective_and_batch(config: PitVqaRunConfig) -> tuple[Objective, Batch]:
    """The objective and the shapes of a global batch of full rows. It needs no data."""
    model, length = _planned_start(config).model, round_up(config.data.row_tokens)
    row = pack([], length, length // 2, 0.0)
    if config.model.freeze_vision and config.data.keep_features:
        row["features"] = np.zeros(model.feature_shape, np.float16)
    else:
        row["image"] = np.zeros(model.picture_shape, np.uint8)
    row["example"] = np.zeros((), np.int32)
    rows = config.train.batch_size
    batch = {name: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype) for name, x in row.items()}
    return build_objective(config, model), batch
