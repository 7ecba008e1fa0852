"""The paper's Equations 1 to 12, written out in NumPy, against one pass of the whole model."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import erf, expit, log_softmax, softmax

from surgical_jax.training.config import load_config
from surgical_jax.weights import trees
from tests.support.tiny_vidlpro import TEXTS, random_bundle, random_clips, tower
from vidlpro_jax.inference.model import read_model_config
from vidlpro_jax.modeling import objective
from vidlpro_jax.modeling.captions import encode_captions
from vidlpro_jax.modeling.masking import MaskingConfig, mask_tokens
from vidlpro_jax.modeling.model import VidLPRO
from vidlpro_jax.training.build import blueprint


class Paper:
    """One clip or text at a time, in float64. Both encoders have two layers of two heads."""

    def __init__(self, params, focus):
        self.w = {name: np.float64(x) for name, x in trees.flatten(params).items()}
        self.focus = focus

    def linear(self, name, x):
        return x @ self.w[f"{name}/kernel"] + self.w[f"{name}/bias"]

    def norm(self, name, x):
        standard = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return standard * self.w[f"{name}/scale"] + self.w[f"{name}/bias"]

    def gelu(self, name, x):
        x = self.linear(name, x)
        return x * (1 + erf(x / 2**0.5)) / 2

    def mlp(self, name, x):
        return self.linear(f"{name}/down", self.gelu(f"{name}/up", x))

    def attention(self, name, x, source, biases=(0, 0)):
        inputs = {"query": x, "key": source, "value": source}
        q, k, v = (np.split(self.linear(f"{name}/{n}", y), 2, -1) for n, y in inputs.items())
        scores = [q[h] @ k[h].T / q[h].shape[1] ** 0.5 + biases[h] for h in range(2)]
        return self.linear(f"{name}/out", np.hstack([softmax(scores[h], 1) @ v[h] for h in (0, 1)]))

    def video(self, clip):
        def patches(frame):  # Eq. 1
            rows = range(0, 24, 8)
            cut = [(frame[r : r + 8, c : c + 8] / 127.5 - 1).ravel() for r in rows for c in rows]
            return [self.w["video/image/cls"], *self.linear("video/image/patches", np.array(cut))]

        x = np.array([patches(frame) for frame in clip])  # Eq. 2
        x = x + self.w["video/image/positions"] + self.w["video/frame_embedding"][:, None]
        share = np.linspace(0, 1, len(clip))
        first_and_last = -self.focus * share, -self.focus * (1 - share)
        for n in range(2):
            layer, time = f"video/image/layer_{n}", f"video/time_{n}"
            normed = self.norm(f"{layer}/attention_norm", x)
            x = x + np.array([self.attention(f"{layer}/attention", y, y) for y in normed])
            x = x + self.mlp(f"{layer}/mlp", self.norm(f"{layer}/mlp_norm", x))
            tracks = self.norm(f"{time}/norm", x).swapaxes(0, 1)
            across = [self.attention(f"{time}/attention", y, y, first_and_last) for y in tracks]
            x = x + self.w[f"{time}/gate"] * np.stack(across, 1)
        return self.norm("video/image/norm", x)

    def text_layer(self, name, x, video=None):
        x = self.norm(f"{name}/attention_norm", x + self.attention(f"{name}/attention", x, x))
        if video is not None:
            seen = self.attention(f"{name}/cross_attention", x, np.vstack(video))
            x = self.norm(f"{name}/cross_attention_norm", x + seen)
        return self.norm(f"{name}/mlp_norm", x + self.mlp(f"{name}/mlp", x))

    def text(self, ids):  # Eq. 3
        words, places, types = (
            self.w[f"text/embeddings/{table}"] for table in ("words", "positions", "types")
        )
        x = self.norm("text/embeddings/norm", words[ids] + places[: len(ids)] + types[0])
        return self.text_layer("text/layer_0", x)

    def fused(self, video, ids):  # Eq. 4
        return self.text_layer("text/layer_1", self.text(ids), video)

    def losses(self, clips, captions, masked):
        """Of two clips, so that each one's other caption is known."""

        def unit(x):
            return x / np.linalg.norm(x, axis=-1, keepdims=True)

        def match(video, ids):  # Eq. 8
            return self.linear("heads/match", self.fused(video, ids)[0])[0]

        def words(video, shown, places, right):
            hidden = self.gelu("text/word_head/transform", self.fused(video, shown)[places])
            logits = self.norm("text/word_head/norm", hidden) @ self.w["text/embeddings/words"].T
            chances = log_softmax(logits + self.w["text/word_head/bias"], 1)  # Eq. 10
            return -chances[range(len(right)), right].sum() / len(right)  # Eq. 11

        videos = [self.video(clip) for clip in clips]
        g_v = [unit(unit(self.linear("heads/video_projection", v[:, 0])).mean(0)) for v in videos]
        g_w = [unit(self.linear("heads/text_projection", self.text(ids)[0])) for ids in captions]
        similarity = np.array(g_v) @ np.array(g_w).T / 0.07
        v2t = -np.diag(log_softmax(similarity, 1)).mean()  # Eq. 6
        t2v = -np.diag(log_softmax(similarity.T, 1)).mean()  # Eq. 7
        own = np.array([match(videos[n], captions[n]) for n in (0, 1)])
        other = np.array([match(videos[n], captions[1 - n]) for n in (0, 1)])
        return {
            "vtc": (v2t + t2v) / 2,  # Eq. 5
            "vtm": -np.mean(np.log(expit(own)) + np.log(1 - expit(other))),  # Eq. 9
            "mlm": np.mean([words(videos[n], *masked[n]) for n in (0, 1)]),
        }, own > other


@pytest.mark.parametrize("focus", [0.0, 3.0])
def test_the_objective_is_the_papers(focus, monkeypatch):
    bundle, clips = random_bundle(tower("vit"), time_focus=focus), random_clips(2, 4)
    config = read_model_config(bundle)
    without_dropout = dataclasses.replace(config.text, dropout=0.0, attention_dropout=0.0)
    network = VidLPRO(dataclasses.replace(config, text=without_dropout))
    batch = encode_captions(bundle.tokenizer, TEXTS[:2], 12)
    masking = MaskingConfig(0.5, len(bundle.tokenizer), 4, (0, 1, 2, 3, 4))

    def same_masks(_, tokens, config):
        return mask_tokens(jax.random.key(0), tokens, config)

    monkeypatch.setattr(objective, "mask_tokens", same_masks)
    captions, masked = [], []
    for tokens, length in zip(batch["tokens"], batch["lengths"], strict=True):
        shown, places, right, used = jax.device_get(same_masks(0, jax.numpy.array(tokens), masking))
        captions.append(tokens[:length])
        masked.append((shown[:length], places[used], right[used]))
    assert len(masked[0][1]) < len(masked[1][1])  # Else a mean over all tokens would pass too.
    expected, prefers_own = Paper(bundle.params, focus).losses(clips, captions, masked)

    paper = {"model.vision_init": "", "model.text_init": "", "model.random.text_layers": 4}
    settings = blueprint(load_config("vidlpro:paper", paper)).settings
    settings = dataclasses.replace(settings, masking=masking)
    batch |= {"clips": clips, "example": np.arange(2)}

    def both(*inputs):
        found = objective.forward(network, settings, *inputs, train=False)
        return objective.make_objective(network, settings).loss(*inputs), found.preferred.sums

    (total, terms), preferred = jax.jit(both)(bundle.params, batch, jax.random.key(0))
    assert terms == pytest.approx(expected, rel=1e-4)
    assert total == pytest.approx(sum(expected.values()), rel=1e-4)  # Eq. 12, with Table 2.
    assert preferred.tolist() == prefers_own.tolist()


def test_the_paper_preset_is_table_2():
    config = load_config("vidlpro:paper")
    optimizer, train, loss = config.optimizer, config.train, config.loss
    assert (optimizer.beta1, optimizer.beta2, optimizer.weight_decay) == (0.9, 0.95, 0.02)
    assert (optimizer.learning_rate, optimizer.schedule) == (1e-4, "cosine")
    assert (optimizer.head_rate_scale, optimizer.new_layer_rate_scale) == (1, 1)
    assert (optimizer.warmup_epochs, train.epochs, train.batch_size) == (1, 50, 256)
    assert (loss.temperature, loss.mask_rate, config.data.frames) == (0.07, 0.5, 4)
    assert (config.model.time_gate, config.model.time_focus) == (0, 0)
