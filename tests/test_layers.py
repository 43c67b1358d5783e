"""The layers keep to their order and to their own private names. pyproject.toml has the rules."""

import ast
import subprocess
import sys
import textwrap
import tomllib
from collections import defaultdict
from pathlib import Path

import grimp

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src" / "roundel"
TOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
LAYERS = " | ".join(TOOLS["importlinter"]["contracts"][0]["layers"]).split(" | ")
OF_NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}  # public, in spite of their looks


def test_the_import_contracts_hold():
    code = "from importlinter.cli import lint_imports_command as main; main()"
    command = sys.executable, "-c", code, "--no-cache"
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_circle_passes_through_a_packages_own_module():
    """The contracts compare siblings, and so miss a module that imports its own package."""
    graph = grimp.build_graph("roundel", cache_dir=None)
    circles = [
        (module, package)
        for package in graph.modules
        for module in graph.find_descendants(package)
        if graph.chain_exists(module, package) and graph.chain_exists(package, module)
    ]
    assert not circles


def test_no_layer_uses_anothers_private_names():
    assert not private_uses(SOURCE)


def test_each_kind_of_private_use_is_found(tmp_path):
    files = {
        "host/a.py": """
            class A:
                def _method(self):
                    self._inherited = self._both = self._own = 1
        """,
        "comm/b.py": """
            import roundel.host._absolute
            from ..host import a
            from ..host._module import y
            from ..host.a import _imported
            from .c import _ours
            a._global, x._method(), x._both, a._replace(), a.__dict__, x._unknown
        """,
        "comm/c.py": """
            class C(a.A):
                def f(self, other):
                    self._own = self._both = self._inherited + other._own
        """,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
    names = "_absolute", "_module", "_imported", "_global", "_method", "_both", "_inherited"
    assert private_uses(tmp_path) == {f"comm: {name}" for name in names}


def private_uses(source):
    """Each as "layer: name".

    Types are not known here, so attributes go by their names. One that a lower layer's class has
    counts as that layer's, unless the file has it too, or it is on `self` and the layer has it.
    """
    files = [path.relative_to(source) for path in source.rglob("*.py*") if path.suffix != ".pyc"]
    trees = {path: ast.parse((source / path).read_text()) for path in files}
    owners = defaultdict(set)
    for path, tree in trees.items():
        for name in attributes(tree):
            owners[name].add(layer_of(path))
    return {
        f"{layer_of(path)}: {name}"
        for path, tree in trees.items()
        for name in foreign_names(path, tree, owners)
        if name.startswith("_") and not name.endswith("__") and name not in OF_NAMED_TUPLES
    }


def foreign_names(path, tree, owners):
    layer, own = layer_of(path), set(attributes(tree))
    below = set(LAYERS[LAYERS.index(layer) + 1 :] if layer in LAYERS else LAYERS)
    bound = set()
    for name, (owner, *parts) in imports(tree, path):
        if owner != layer:
            bound.add(name)
            yield from parts
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            base, layers = getattr(node.value, "id", None), owners[node.attr]
            is_ours = node.attr in own or base in ("self", "cls") or not layers & below
            if base in bound or (layers and not (layer in layers and is_ours)):
                yield node.attr


def layer_of(path):
    return Path(path.parts[0]).stem


def attributes(tree):
    """The names that a file's classes define."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()):
                yield name
            case ast.ClassDef(body=body):
                for member in body:
                    match member:
                        case ast.FunctionDef(name) | ast.AnnAssign(ast.Name(name)):
                            yield name
                        case ast.Assign([ast.Name(name), *_]):
                            yield name


def imports(tree, path):
    """Each name that a file imports from Roundel, with the parts of its path after `roundel`."""
    for node in ast.walk(tree):
        start = []
        if isinstance(node, ast.ImportFrom):
            package = ["roundel", *path.parts][: -node.level] if node.level else []
            start = [*package, *(node.module.split(".") if node.module else ())]
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            top, *parts = *start, *alias.name.split(".")
            if top == "roundel" and parts:
                yield alias.asname or alias.name, parts
