"""Turns modules of this project into files that run without it.

Each `from project.module import name` is replaced by the source of that definition and of all that
it needs in turn. So an export prepares a frame with the very code that this project runs, and the
two models' exports share their layers, while each stands once in the repository.

Modules are read as text and never imported, so this needs no PyTorch.
"""

import ast
import dataclasses
import functools
import graphlib
import importlib.util
import symtable
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from surgical_jax.cli import OUR_PACKAGES

_LINE_LENGTH = 100


@dataclasses.dataclass(frozen=True)
class _Import:
    """`import module as alias`, or with a `name`, `from module import name as alias`."""

    module: str
    name: str
    alias: str


@dataclasses.dataclass(frozen=True)
class _Module:
    """`statements` are the top-level ones that are not imports, each with its comments."""

    docstring: str
    statements: list[str]
    defined: dict[str, int]  # Each name's place in `statements`.
    imported: dict[str, list[_Import]]


def _path(module: str) -> Path | None:
    """A module's file, if it is this project's."""
    top, *rest = module.split(".")
    spec = importlib.util.find_spec(top) if top in OUR_PACKAGES else None
    if not (spec and spec.origin):
        return None
    path = Path(spec.origin).parent.joinpath(*rest)
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@functools.cache
def _read(path: Path) -> _Module:
    text = path.read_text(encoding="utf-8")
    tree, lines, end = ast.parse(text), text.split("\n"), 0
    docstring = ast.get_source_segment(text, tree.body[0]) if ast.get_docstring(tree) else ""
    module = _Module(docstring or "", [], {}, {})
    for node in tree.body:
        source, end = "\n".join(lines[end : node.end_lineno]).strip("\n"), node.end_lineno or 0
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "module", "")
            for x in node.names:
                found = _Import(origin or x.name, x.name if origin else "", x.asname or "")
                module.imported.setdefault(x.asname or x.name.split(".")[0], []).append(found)
        elif not (docstring and node is tree.body[0]):
            for symbol in symtable.symtable(source, str(path), "exec").get_symbols():
                if symbol.is_assigned():
                    module.defined[symbol.get_name()] = len(module.statements)
            module.statements.append(source)
    return module


def _globals_used(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (x.get_name() for x in scope.get_symbols() if x.is_global() and x.is_referenced())
    for inner in scope.get_children():
        yield from _globals_used(inner)


class _Gathering:
    """What one file needs: statements from this project's modules, and imports of any others."""

    def __init__(self, siblings: Mapping[str, str]) -> None:
        self.siblings = siblings
        self.statements: dict[Path, set[int]] = {}
        self.needs: dict[Path, list[Path]] = {}
        self.imports: set[_Import] = set()
        self._meanings: dict[str, object] = {}

    def _claim(self, name: str, meaning: object) -> None:
        if self._meanings.setdefault(name, meaning) != meaning:
            raise ValueError(f"{name} means both {self._meanings[name]} and {meaning}.")

    def add_statement(self, path: Path, place: int) -> None:
        if place not in self.statements.setdefault(path, set()):
            self.statements[path].add(place)
            source = _read(path).statements[place]
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.ImportFrom) and _path(node.module or ""):
                    raise ValueError(f"{path} imports {node.module} inside a function.")
            for name in _globals_used(symtable.symtable(source, str(path), "exec")):
                self.add_name(path, name)

    def add_name(self, path: Path, name: str) -> None:
        module, needs = _read(path), self.needs.setdefault(path, [])
        if name in module.defined:
            self._claim(name, path)
            self.add_statement(path, module.defined[name])
        for found in module.imported.get(name, ()):
            origin = _path(found.module)
            if found.module in self.siblings:
                self.imports.add(dataclasses.replace(found, module=self.siblings[found.module]))
            elif origin is None:
                self._claim(name, (found.module.split(".")[0], found.name))
                self.imports.add(found)
            elif found.alias or name not in _read(origin).defined | _read(origin).imported:
                raise ValueError(f"{path} must import {name}'s definition by its own name.")
            else:
                needs.append(origin)
                self.add_name(origin, name)


def _import_lines(imports: set[_Import]) -> str:
    lines, names = [], dict[str, list[str]]()
    for found in sorted(imports, key=dataclasses.astuple):
        alias = f" as {found.alias}" if found.alias else ""
        if found.name:
            names.setdefault(found.module, []).append(found.name + alias)
        else:
            lines.append(f"import {found.module}{alias}")
    for module in sorted(names, key=str.lower):
        line = f"from {module} import {', '.join(names[module])}"
        wrapped = f"from {module} import (\n" + "".join(f"    {x},\n" for x in names[module]) + ")"
        lines.append(line if len(line) <= _LINE_LENGTH else wrapped)
    return "\n".join(lines)


def _joined(statements: list[str]) -> str:
    """Functions and classes get two blank lines around them, and constants stay together."""
    text, after_block = "", True
    for statement in statements:
        block = hasattr(ast.parse(statement).body[0], "body")
        text += ("\n\n\n" if block or after_block else "\n") + statement
        after_block = block
    return text


def standalone_source(module: str, siblings: Mapping[str, str] | None = None) -> str:
    """`siblings` are modules that will lie beside this one, each with the name it has there."""
    path, gathered = _path(module), _Gathering(siblings or {})
    if path is None:
        raise ValueError(f"{module} is not a module of this project.")
    own = _read(path)
    for name in [*own.imported, *own.defined]:
        gathered.add_name(path, name)
    for place in range(len(own.statements)):
        gathered.add_statement(path, place)
    statements = [
        _read(origin).statements[place]
        for origin in graphlib.TopologicalSorter(gathered.needs).static_order()
        for place in sorted(gathered.statements.get(origin, ()))
    ]
    standard = {x for x in gathered.imports if x.module.split(".")[0] in sys.stdlib_module_names}
    head = [own.docstring, _import_lines(standard), _import_lines(gathered.imports - standard)]
    return "\n\n".join(filter(None, head)) + _joined(statements) + "\n"


def write_modules(folder: Path, modules: Mapping[str, str]) -> None:
    """Writes each of `modules` under its key, with .py. They may import each other."""
    siblings = {module: name for name, module in modules.items()}
    for name, module in modules.items():
        (folder / f"{name}.py").write_text(standalone_source(module, siblings), encoding="utf-8")
