"""VidLPRO pretraining.

python launch.py --config=configs/vidlpro.py                                    # the demo
python launch.py --config=configs/vidlpro.py:laptop --config.data.path=RECORDS
python launch.py --config=configs/vidlpro.py --config.data.path=RECORDS         # the paper
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def paper() -> ConfigDict:
    config = ConfigDict()
    config.name = "vidlpro"
    config.preset = "paper"
    config.recipe_version = 2  # Rises when a preset changes. Earlier runs keep their own settings.
    config.seed = 0

    config.data = data = ConfigDict()
    data.path = ""  # From `vidlpro prepare` or `vidlpro curate`.
    data.workers = placeholder(int)  # Loader processes on each host. Unset: by the cores there.
    data.frames = 4
    data.image_size = 224
    data.text_length = 64
    data.min_crop_area = 0.5
    data.flip = placeholder(bool)  # Unset: on, unless any caption speaks of left or right.
    data.colour_jitter = 0.0
    data.label_as_caption = 0.0  # The share of labelled clips that train on their label's text.
    data.balance_labels = False  # Draw every label equally often.
    data.prompts = ""  # Describes the classes: cholec80, autolaparo or a file. Unset: the labels.
    data.window_seconds = 45.0  # Labelled operations are cut into clips of at most this length.
    data.stills_preset = ""  # The preset that takes over if every clip is one picture.

    config.model = model = ConfigDict()
    # A name from `vidlpro models`, a hub name, a folder or a file. "" is random.
    model.vision_init = "microsoft/beit-base-patch16-224-pt22k-ft22k"
    model.text_init = "google-bert/bert-base-uncased"
    model.vision_layers = placeholder(int)  # Only the lowest so many are built. Unset: all.
    model.time_gate = 0.0  # Where the gates of the attention across frames start.
    model.time_focus = 0.0  # How strongly each of its heads is drawn to one moment of the clip.
    model.fusion_layers = 3
    model.embedding_size = 256
    model.pooling = "cls"  # Or "mean", of the patch tokens.
    model.dropout = placeholder(float)  # Unset: the backbones' own rates.
    model.patch_drop = 0.0  # The share of patches left out of each training step, for speed.
    model.frozen_vision_layers = 0  # From the bottom, with the embeddings below them.
    model.frozen_text_layers = 0
    model.fit_projections = 0  # Training examples to fit their start on. 0 starts them at random.
    # The size of a backbone that starts at random.
    model.random = ConfigDict(
        {"width": 64, "heads": 2, "patch_size": 8, "vision_layers": 2, "text_layers": 2}
    )

    config.loss = loss = ConfigDict()
    loss.vtc_weight = 1.0
    loss.vtm_weight = 1.0
    loss.mlm_weight = 1.0
    loss.temperature = 0.07
    loss.learn_temperature = False
    loss.hard_negatives = False
    loss.mask_rate = 0.5

    config.optimizer = optimizer = ConfigDict()
    optimizer.learning_rate = 1e-4
    optimizer.head_rate_scale = 1.0  # For the projections and the matching head.
    optimizer.new_layer_rate_scale = 1.0  # For temporal attention, cross-attention, the word head.
    optimizer.schedule = "cosine"
    optimizer.warmup_epochs = 1.0
    optimizer.beta1 = 0.9
    optimizer.beta2 = 0.95
    optimizer.weight_decay = 0.02
    optimizer.clip_norm = 0.0

    config.train = train = ConfigDict()
    train.init_from = ""  # A bundle to start from, in place of the backbones.
    train.epochs = 50.0
    train.steps = placeholder(int)  # Overrides the epochs.
    train.batch_size = 256  # Over all devices.
    train.micro_batches = 1
    train.remat = False
    train.dtype = "auto"  # bfloat16 on accelerators, float32 on a CPU.
    train.attention = "auto"
    train.log_every = 10
    train.eval_every = 250  # 0 scores only at the end.
    train.checkpoint_every = 250
    train.keep_checkpoints = 2
    train.report_to = ""  # "wandb", "mlflow" or "wandb,mlflow".

    config.mesh = ConfigDict({"data": -1, "fsdp": 1, "model": 1})
    return config


def laptop() -> ConfigDict:
    """For some hundred clips on a CPU. Small backbones leave time to learn motion."""
    config = paper()
    config.preset = "laptop"
    config.data.update(image_size=112, text_length=32, stills_preset="laptop_stills")
    config.data.update(min_crop_area=0.8, colour_jitter=0.2, label_as_caption=0.5)
    config.model.update(
        vision_init="facebook/dinov2-small",
        vision_layers=8,
        frozen_vision_layers=7,
        time_gate=0.1,
        time_focus=18.0,
        text_init="sentence-transformers/all-MiniLM-L6-v2",
        fusion_layers=2,
        frozen_text_layers=4,
        pooling="mean",
        fit_projections=512,
        dropout=0.0,
    )
    config.optimizer.update(learning_rate=1e-4, head_rate_scale=10.0, new_layer_rate_scale=10.0)
    config.optimizer.update(warmup_epochs=0.5, clip_norm=1.0)
    config.train.update(steps=300, batch_size=16, eval_every=0, checkpoint_every=100)
    return config


def laptop_stills() -> ConfigDict:
    """`laptop` for single pictures. With no motion to learn, the time goes to a larger tower."""
    config = paper()
    config.preset = "laptop"
    config.data.update(text_length=32, min_crop_area=0.7, colour_jitter=0.2, label_as_caption=0.5)
    config.data.balance_labels = True
    config.model.update(
        vision_init="google/vit-base-patch16-224-in21k",
        frozen_vision_layers=9,
        frozen_text_layers=9,
        pooling="mean",
        fit_projections=2048,
        dropout=0.0,
    )
    config.optimizer.update(learning_rate=3e-5, warmup_epochs=0.3, clip_norm=1.0)
    config.train.update(steps=100, batch_size=16, log_every=5, eval_every=0, checkpoint_every=50)
    return config


def demo() -> ConfigDict:
    """A small model from a random start, on rendered operations unless data.path is given."""
    config = paper()
    config.preset = "demo"
    config.data.update(image_size=48, text_length=24, min_crop_area=0.8, label_as_caption=0.25)
    config.model.update(vision_init="", text_init="", fusion_layers=1, embedding_size=64)
    config.model.update(pooling="mean", dropout=0.0)
    config.optimizer.update(learning_rate=1.5e-3, warmup_epochs=3.0, clip_norm=1.0)
    config.train.update(steps=200, batch_size=32, eval_every=100, checkpoint_every=100)
    return config


PRESETS = {"paper": paper, "laptop": laptop, "laptop_stills": laptop_stills, "demo": demo}


def get_config(preset: str) -> ConfigDict:
    return PRESETS[preset]()
