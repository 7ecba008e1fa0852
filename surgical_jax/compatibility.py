"""Keeps released import paths working after the code behind them has moved.

A package lists its moves in its moves.toml:

    [modules]
    "package.old_module" = "package.folder.new_module"

    [names]
    "package.todays_module:old_name" = "package.other_module:new_name"
    "package.todays_module:Class.old_method" = "new_method"

An old path gives the very same object as the new one, so `isinstance`, pickles and patches all
still work. Type checkers do not see the old paths, which keeps this project's own code off them.
"""

import dataclasses
import importlib
import sys
import tomllib
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_MODULES: dict[str, str] = {}
_NAMES: dict[str, dict[str, str]] = {}  # By module, then by old name.


def follow_moves(package_file: str) -> None:
    """Called by a package's __init__.py, with its `__file__`."""
    moves = tomllib.loads(Path(package_file).with_name("moves.toml").read_text(encoding="utf-8"))
    _MODULES.update(moves["modules"])
    for old, new in moves["names"].items():
        module, name = old.split(":")
        _NAMES.setdefault(module, {})[name] = new
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _moved_name(module: str, name: str) -> Any:
    if new := _NAMES.get(module, {}).get(name):
        new_module, new_name = new.split(":")
        return getattr(importlib.import_module(new_module), new_name)
    # A module that became a package still offers its names. But `from package import submodule`
    # asks here first, and must neither load the old module nor get a name that it imported.
    if module in _MODULES and not name.startswith("__"):
        submodule = PathFinder.find_spec(f"{module}.{name}", sys.modules[module].__path__)
        if submodule is None:
            return getattr(importlib.import_module(_MODULES[module]), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


@dataclasses.dataclass(frozen=True)
class _RenamedMember:
    new_name: str

    def __get__(self, instance: Any, owner: type) -> Any:
        return getattr(owner if instance is None else instance, self.new_name)


class _WithMovedNames(SourceFileLoader):
    """Loads a module that also answers to the names that have left it."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = lambda name: _moved_name(module.__name__, name)
        for old, new in _NAMES.get(module.__name__, {}).items():
            if "." in old:
                owner, member = old.split(".")
                setattr(getattr(module, owner), member, _RenamedMember(new))


class _MovedModule:
    """Puts the new module in the old one's place."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_MODULES[module.__name__])


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES and name not in _NAMES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # No origin: a folder with only __pycache__ left.
            return ModuleSpec(name, _MovedModule()) if name in _MODULES else None  # type: ignore[arg-type]
        spec.loader = _WithMovedNames(name, spec.origin)
        return spec
