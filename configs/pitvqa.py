"""PitVQA++ training.

python launch.py --config=configs/pitvqa.py                                    # the demo
python launch.py --config=configs/pitvqa.py:laptop --config.data.path=RECORDS
python launch.py --config=configs/pitvqa.py --config.data.path=RECORDS         # the paper
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def paper() -> ConfigDict:
    config = ConfigDict()
    config.name = "pitvqa"
    config.preset = "paper"
    config.recipe_version = 3  # Rises when a preset changes. Earlier runs keep their own settings.
    config.seed = 0

    config.data = data = ConfigDict()
    data.path = ""  # From `pitvqa prepare`.
    data.workers = placeholder(int)  # Loader processes on each host. Unset: by the cores there.
    data.image_size = 224
    data.clip_frames = 4  # Seen of each clip, if the records hold clips. 1 takes the middle frame.
    data.clip_image_size = placeholder(int)  # Then in place of image_size, if it is set.
    data.row_tokens = 320  # A frame's pairs share a row of this many tokens, or else take several.
    data.keep_features = True  # Whether a frozen image encoder's output is kept on disk.

    config.model = model = ConfigDict()
    # A name from `vidlpro models`, a hub name, a folder, a file or a VidLPRO run. "" is random.
    model.vision_init = "google/vit-base-patch16-224-in21k"
    model.grounded_init = "Salesforce/blip-vqa-base"
    model.decoder_init = "openai-community/gpt2"
    model.tokenizer = ""  # A folder, for a random decoder. Unset: made from the training text.
    model.decoder_input = "grounded"  # Or "residual": added to GPT-2's own embeddings.
    model.decoder_dropout = 0.1
    model.imagenet_pixels = True  # Normalises a plain ViT's pixels as the authors do.
    model.freeze_vision = False
    model.standardise_features = False  # Starts the image encoder's last norm from the frames.
    model.grounded_layers = placeholder(int)  # Only the lowest so many are built. Unset: all.
    model.frozen_grounded_layers = 0  # From the bottom, with the embeddings below them.
    # The size of each part that starts at random.
    model.random = ConfigDict({"width": 96, "heads": 2, "layers": 2, "patch_size": 12})

    # A small model on frozen features that starts the first cross-attention.
    # See docs/reference/pitvqa.md.
    config.probe = probe = ConfigDict()
    probe.steps = 0  # 0 fits none.
    probe.frames = 2000  # Evenly spaced, and held in memory. 0 takes all.
    # Where the probe does no better than a question's commonest answer, its others weigh this.
    # At 0 the model guesses that answer, and the question is always referred.
    probe.rarer_answer_weight = 0.0
    probe.overrules = False  # Whether its own choice replaces GPT-2's, where the two differ.
    # The words by which answers name parts of the frame.
    probe.place_words = ConfigDict({"top": "top upper", "bottom": "bottom lower"})
    probe.place_words.update(left="left", right="right", centre="centre center")

    config.adapters = adapters = ConfigDict()
    adapters.method = "vector_molora"  # Or lora, mora, molora, or full to train GPT-2 itself.
    adapters.lora_ranks = (32, 32, 28, 28, 24, 24, 20, 20, 16, 16, 12, 12)
    adapters.mora_ranks = (64, 64, 56, 56, 48, 48, 40, 40, 32, 32, 24, 24)
    adapters.lora_rank = 22  # The other methods have one rank for all layers.
    adapters.mora_rank = 44
    adapters.mora_factor = 8  # A MoRA matrix's side is its rank times this.
    adapters.dropout = 0.1

    config.optimizer = optimizer = ConfigDict()
    optimizer.learning_rate = 2e-7
    optimizer.adapter_rate_scale = 1.0  # Also for the residual input's projection.
    optimizer.schedule = "plateau"  # Times 0.8 after each 5 epochs with no better `best_by` score.
    optimizer.warmup_epochs = 0.0
    optimizer.beta1 = 0.9
    optimizer.beta2 = 0.999
    optimizer.weight_decay = 0.0
    optimizer.clip_norm = 0.0

    config.train = train = ConfigDict()
    train.init_from = ""  # A bundle to start from, in place of the three backbones.
    train.epochs = 50.0
    train.steps = placeholder(int)  # Overrides the epochs.
    train.batch_size = 8  # Rows over all devices. Eight of PitVQA's frames hold about 60 pairs.
    train.micro_batches = 1
    train.remat = False
    train.dtype = "auto"  # bfloat16 on accelerators, float32 on a CPU.
    train.attention = "auto"
    train.log_every = 50
    train.eval_every = 2500  # 0 scores only at the end, and keeps the last weights.
    train.checkpoint_every = 2500
    train.keep_checkpoints = 2
    train.report_to = ""  # "wandb", "mlflow" or "wandb,mlflow".

    config.evaluation = evaluation = ConfigDict()
    evaluation.best_by = "bleu_4"  # The validation score that picks the weights. "" keeps the last.
    evaluation.interim_frames = 2000  # Scored during training, evenly spaced. 0 takes all.
    evaluation.final_frames = 0

    config.referral = referral = ConfigDict()
    referral.uncertainty = "confidence"  # Or the paper's mean "entropy", or "max_entropy".
    # With neither of these, at most 10% of the answers that are not referred may be wrong.
    referral.coverage = placeholder(float)  # The share of questions to answer. 0 fits no threshold.
    referral.error_rate = placeholder(float)  # Overrides the coverage.

    config.mesh = ConfigDict({"data": -1, "fsdp": 1, "model": 1})
    return config


def endovis18() -> ConfigDict:
    """The paper on EndoVis18-VQA, for which its authors use lower ranks."""
    config = paper()
    config.preset = "endovis18"
    config.adapters.lora_ranks = (18, 18, 16, 16, 14, 14, 12, 12, 10, 10, 8, 8)
    config.adapters.mora_ranks = (26, 26, 24, 24, 22, 22, 20, 20, 18, 18, 16, 16)
    config.adapters.update(lora_rank=13, mora_rank=22)  # The means. MoRA's must be even.
    config.train.eval_every = 195  # An epoch of its 1,560 frames.
    return config


def laptop() -> ConfigDict:
    """For a few thousand pairs on a CPU. A probe learns to look, and GPT-2 to say what it saw."""
    config = paper()
    config.preset = "laptop"
    config.data.update(row_tokens=48, clip_frames=8, clip_image_size=112)
    config.probe.update(steps=450, overrules=True)
    config.model.update(vision_init="facebook/dinov2-small", grounded_layers=2)
    config.model.update(imagenet_pixels=False, decoder_input="residual", decoder_dropout=0.0)
    config.model.update(freeze_vision=True, standardise_features=True, frozen_grounded_layers=1)
    config.optimizer.update(
        learning_rate=1e-4,
        adapter_rate_scale=5.0,
        schedule="linear",
        warmup_epochs=0.02,
        beta2=0.95,
        clip_norm=1.0,
    )
    config.train.update(steps=340, batch_size=6, log_every=10, eval_every=0, checkpoint_every=100)
    config.evaluation.update(best_by="exact_match", interim_frames=60, final_frames=250)
    return config


def demo() -> ConfigDict:
    """A small model from a random start, on rendered operations unless data.path is given."""
    config = paper()
    config.preset = "demo"
    config.data.update(image_size=48, row_tokens=80)
    config.model.update(vision_init="", grounded_init="", decoder_init="", decoder_dropout=0.0)
    config.model.imagenet_pixels = False
    config.adapters.update(lora_ranks=(32, 12), mora_ranks=(64, 24), mora_factor=1, dropout=0.0)
    config.optimizer.update(
        learning_rate=2e-3, schedule="linear", warmup_epochs=0.1, beta2=0.95, clip_norm=1.0
    )
    config.train.update(steps=1800, batch_size=12, eval_every=600, checkpoint_every=600)
    config.evaluation.best_by = "exact_match"
    return config


PRESETS = {"paper": paper, "endovis18": endovis18, "laptop": laptop, "demo": demo}


def get_config(preset: str) -> ConfigDict:
    return PRESETS[preset]()
