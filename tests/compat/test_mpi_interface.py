"""The stand-in's names and signatures, beside those of the real mpi4py."""

import ast
import inspect
from importlib.util import find_spec
from pathlib import Path

import pytest

from roundel import MPI

OUT_OF_SCOPE = {"File", "Session"}
SPEC = find_spec("mpi4py")
needs_mpi4py = pytest.mark.skipif(SPEC is None, reason="needs mpi4py")


def declarations():
    """Each public name in mpi4py's type stub: the object that must have it, and its node."""
    stub = ast.parse(Path(SPEC.origin).with_name("MPI.pyi").read_text())
    for node in stub.body:
        yield MPI, node
        if isinstance(node, ast.ClassDef) and node.name not in OUT_OF_SCOPE:
            yield from ((getattr(MPI, node.name), member) for member in node.body)


def name_of(node):
    if isinstance(node, ast.AnnAssign):
        return node.target.id
    return node.targets[0].id if isinstance(node, ast.Assign) else getattr(node, "name", "_")


def declared_parameters(node):
    names = [argument.arg for argument in node.args.args]
    defaults = [eval(ast.unparse(default), dict(vars(MPI))) for default in node.args.defaults]
    defaults[:0] = [inspect.Parameter.empty] * (len(names) - len(defaults))
    return [pair for pair in zip(names, defaults, strict=True) if pair[0] not in ("self", "cls")]


@needs_mpi4py
def test_every_public_name_exists():
    wanted = [(owner, name_of(node)) for owner, node in declarations()]
    assert len(wanted) > 700
    assert [(o, name) for o, name in wanted if name[0] != "_" and not hasattr(o, name)] == []


@needs_mpi4py
def test_keywords_and_defaults_are_the_same():
    compared = 0
    for owner, node in declarations():
        if not isinstance(node, ast.FunctionDef) or node.name[0] == "_":
            continue
        function = getattr(owner, node.name)
        if isinstance(function, property) or function.__name__ == "refuse":
            continue
        parameters = inspect.signature(function).parameters.values()
        ours = [
            (each.name, each.default)
            for each in parameters
            if each.kind == each.POSITIONAL_OR_KEYWORD and each.name != "self"
        ]
        assert ours == declared_parameters(node), f"{owner.__name__}.{node.name}"
        compared += 1
    assert compared > 350


@pytest.mark.parametrize(
    ("call", "what"),
    [
        (lambda: MPI.Win.Create(bytearray(8)), "own memory"),
        (lambda: MPI.Win.Create_dynamic(), "own memory"),
        (lambda: MPI.File.Open(MPI.COMM_SELF, "name"), "MPI-IO"),
        (lambda: MPI.Session.Init(), "sessions"),
        (lambda: MPI.COMM_SELF.Spawn("python"), "spawning"),
        (lambda: MPI._sizeof(MPI.COMM_SELF), "handles"),
    ],
)
def test_what_is_out_of_scope_says_so(call, what):
    with pytest.raises(
        NotImplementedError, match=f"{what}.*\n  mpiexec -n 1 python -m roundel.accel"
    ):
        call()
