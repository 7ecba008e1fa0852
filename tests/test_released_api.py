"""A program written against any release still finds its modules, names and arguments."""

import importlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.api_surface import arguments, members

RELEASES = sorted((Path(__file__).parent / "fixtures" / "api").glob("*.json"))


def accepts(now, released):
    """Whether every call that fitted the released arguments fits today's."""

    def positional(words):
        stop = next((n for n, word in enumerate(words) if word[0] == "*"), len(words))
        # Flax adds these two after a module's own fields, for use as keywords.
        return [word.rstrip("=") for word in words[:stop] if word not in ("parent=", "name=")]

    kept = all(word in now or f"{word}=" in now for word in released if word != "*")
    no_new_duty = all(word in released or word[0] == "*" or word[-1] == "=" for word in now)
    in_order = positional(now)[: len(positional(released))] == positional(released)
    return kept and no_new_duty and in_order


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (["a", "b=", "*", "c="], True),
        (["a=", "b=", "d=", "c="], True),
        (["a", "b", "*", "c="], False),
        (["b=", "a=", "*", "c="], False),
        (["a", "*", "b=", "c="], False),
        (["a", "b=", "*", "c=", "d"], False),
        (["a", "b="], False),
    ],
)
def test_the_comparison_of_arguments(now, expected):
    assert accepts(now, ["a", "b=", "*", "c="]) == expected


def breaks(module_name, names):
    module = importlib.import_module(module_name)
    for name, released in names.items():
        owner, _, member = name.partition(".")
        if not hasattr(module, owner) or (member and member not in members(getattr(module, owner))):
            yield f"{module_name}.{name} is gone"
        elif released is not None:
            value = getattr(module, owner)
            now = arguments(getattr(value, member) if member else value)
            if not accepts(now, released):
                yield f"{module_name}.{name} took {released} and takes {now}"


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_name_imports_and_takes_its_arguments(release):
    modules = json.loads(release.read_text())
    assert len(modules) > 150
    assert [fault for module in modules.items() for fault in breaks(*module)] == []


def test_an_old_path_gives_the_same_object_in_every_form_of_import():
    import vidlpro_jax.model

    from surgical_jax.tables import read_table, reader
    from vidlpro_jax import model as by_name
    from vidlpro_jax.modeling import model

    assert vidlpro_jax.model is by_name is model
    assert model.__spec__.name == "vidlpro_jax.modeling.model"
    assert read_table is reader.read_table
    assert pickle.loads(b"cvidlpro_jax.model\nModelConfig\n.") is model.ModelConfig
    with pytest.raises(ImportError):
        from surgical_jax.tables import never_there  # noqa: F401


def test_a_light_module_of_a_former_module_s_package_stays_light():
    program = (
        "from vidlpro_jax.evaluation import score_tables; import sys; print('jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
