"""Both models' gradients with cuDNN's attention and with XLA's, on a mesh.

It is a program, since the number of CPU devices is fixed when JAX starts. It prints JSON.

    JAX_NUM_CPU_DEVICES=4 python -m tests.support.cudnn_steps '[["vidlpro", "beit", "fsdp", {}]]'

Each case is a model, its tower, a mesh, and the options that `compare` reads.
"""

import dataclasses
import json
import re
import sys

import jax
import numpy as np

from benchmarks import ours
from benchmarks.workload import WORKLOADS
from pitvqa_jax.modeling import objective as answering
from pitvqa_jax.modeling.model import PitVqa
from surgical_jax.nn.layers import Compute
from surgical_jax.nn.vit import BEIT_BASE, VitConfig
from surgical_jax.training.optimizer import OptimizerConfig, make_optimizer
from surgical_jax.training.sharding import AXES, Placement, make_mesh
from surgical_jax.training.step import abstract_state, gradients, make_step
from surgical_jax.weights import trees
from tests.support import cudnn
from vidlpro_jax.modeling import objective as pretraining
from vidlpro_jax.modeling.masking import MaskingConfig
from vidlpro_jax.modeling.model import VidLPRO

# 65 tokens: odd, like the papers' 197, and enough for the fused kernel.
WORK = dataclasses.replace(WORKLOADS["tiny"], patch_size=2, frames=2, clips=8, pictures=8)
TOWERS = {"vit": VitConfig(), "beit": BEIT_BASE}


def objective_and_batch(model, tower, compute, micro_batches=1):
    vision = ours.vision_config(WORK, TOWERS[tower])
    if model == "vidlpro":
        network = VidLPRO(dataclasses.replace(ours.vidlpro_config(WORK), vision=vision), compute)
        masking = MaskingConfig(vocabulary=WORK.caption_words)
        settings = pretraining.Pretraining(masking, micro_batches=micro_batches)
        objective = pretraining.make_objective(network, settings)
        batch = ours.vidlpro_objective(WORK, compute)[1]
    else:
        network = PitVqa(dataclasses.replace(ours.pitvqa_config(WORK), vision=vision), compute)
        objective = answering.make_objective(network)
        batch = ours.pitvqa_objective(WORK, compute)[1]
    return objective, batch | {"example": np.arange(8, dtype=np.int32)}


def _prepared(model, tower, placement, compute, micro_batches):
    objective, batch = objective_and_batch(model, tower, compute, micro_batches)
    optimizer = make_optimizer(OptimizerConfig(10), objective.rate_scale)
    state = abstract_state(objective, optimizer, placement)
    step = make_step(objective, optimizer, placement, state, micro_batches)
    return objective, state, placement.put_batch(batch, 8), step


def _attention_gradients(model, tower, placement, compute, micro_batches):
    """Of the first image layer's attention, tensor by tensor, so that none hides among others."""
    objective, state, batch, _ = _prepared(model, tower, placement, compute, micro_batches)
    trained, frozen = (ours.random_params(x, placed=True) for x in (state.trained, state.frozen))
    # Larger than they start, so that attention is far from uniform.
    trained = trees.nest(
        {
            name: 20 * x if name.endswith(("query/kernel", "key/kernel", "table")) else x
            for name, x in trees.flatten(trained).items()
        }
    )

    def differentiate(trained, frozen, batch):
        current = state._replace(trained=trained, frozen=frozen)
        return gradients(objective, current, batch, jax.random.key(0), micro_batches)[0]

    found = trees.flatten(placement.jit(differentiate)(trained, frozen, batch))
    return {
        name: np.asarray(x, np.float64)
        for name, x in found.items()
        if name.startswith(("video/image/layer_0/", "vision/layer_0/"))
        and name.endswith(("query/kernel", "key/kernel", "value/kernel", "table"))
    }


def compare(model, tower, mesh, options):
    two = min(jax.device_count(), 2)
    sizes = {"data": (-1, 1, 1), "fsdp": (1, -1, 1), "both": (two, -1, 1), "heads": (1, -1, two)}
    placement = Placement(make_mesh(dict(zip(AXES, sizes[mesh], strict=True))))
    fused = Compute("bfloat16", options.get("remat", False), "cudnn")
    micro_batches = options.get("micro_batches", 1)
    _, state, batch, step = _prepared(model, tower, placement, fused, micro_batches)
    program = step.trace(state, batch, 0).lower(lowering_platforms=("cuda",)).as_text()
    report = {
        "forward": len(re.findall(r"__cudnn\$fmha\w*Softmax\b", program)),
        "backward": len(re.findall(r"__cudnn\$fmha\w*SoftmaxBackward", program)),
        "holds_an_address": "CustomSPMDPartitioning" in program,
    }
    if options.get("cache"):
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        step.lower(state, batch, 0).compile()
        report["cache_hit"] = "/jax/compilation_cache/cache_hits" in events
    if options.get("gradients", True):
        found, expected = (
            _attention_gradients(model, tower, placement, compute, micro_batches)
            for compute in (fused, dataclasses.replace(fused, attention="xla"))
        )
        norm = np.linalg.norm
        report["errors"] = {n: norm(found[n] - x) / norm(x) for n, x in expected.items()}
    return report


if __name__ == "__main__":
    cudnn.stand_in()
    print(json.dumps([compare(*case) for case in json.loads(sys.argv[1])]))
