"""An accelerator host as it is rented: JAX, Flax, Optax and PyTorch, and little else."""

import os

ABSENT = """
array_record av chardet grain jaxtyping matplotlib ml_collections nltk orbax python_calamine
rouge_score tensorboardX tensorflow_datasets
"""


def environment(folder):
    """Variables under which a new Python process finds none of those libraries."""
    hiding = f"import sys\nsys.modules.update(dict.fromkeys({ABSENT.split()}))"
    (folder / "sitecustomize.py").write_text(hiding)
    return os.environ | {"PYTHONPATH": str(folder)}
