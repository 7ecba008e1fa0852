"""The public names of the library's modules, with their arguments.

`python -m tests.support.api_surface > tests/fixtures/api/vN.json` records a release.
"""

import ast
import dataclasses
import importlib
import inspect
import json
import pkgutil

PACKAGES = ("surgical_jax", "input_pipeline", "vidlpro_jax", "pitvqa_jax")


def arguments(function):
    """As in a signature, less annotations and default values: ["path", "*", "strict="]."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    words = []
    for parameter in parameters:
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        if parameter.kind == parameter.KEYWORD_ONLY and not any(w[0] == "*" for w in words):
            words.append("*")
        words.append(stars + parameter.name + "=" * (parameter.default is not parameter.empty))
    return words


def _defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            for target in getattr(node, "targets", None) or [node.target]:
                names = (n for n in ast.walk(target) if isinstance(n, ast.Name))
                yield from ((name.id, node) for name in names)


def _surface(module):
    found = {}
    for name, node in _defined(ast.parse(inspect.getsource(module)).body):
        if name.startswith("_") or name in ("log", "logger"):
            continue
        value = getattr(module, name)
        found[name] = arguments(value) if isinstance(node, ast.FunctionDef | ast.ClassDef) else None
        for member, _ in _defined(node.body) if isinstance(node, ast.ClassDef) else ():
            if not member.startswith("_") and member in members(value):
                method = getattr(value, member, None)
                found[f"{name}.{member}"] = arguments(method) if inspect.isroutine(method) else None
    return found


def members(cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {*dir(cls), *(field.name for field in fields)}


def surface():
    names = list(PACKAGES)
    for package in PACKAGES:
        found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
        names += [module.name for module in found if not module.name.endswith("__main__")]
    return {name: _surface(importlib.import_module(name)) for name in sorted(names)}


if __name__ == "__main__":
    lines = (f"{json.dumps(module)}: {json.dumps(names)}" for module, names in surface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
