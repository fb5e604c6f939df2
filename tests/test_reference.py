"""docs/reference.md names everything that is public, with its real signature, and nothing else."""

import inspect
import re
from pathlib import Path

import pytest

import tensorlang as tl
from tensorlang.display.page import Page
from tensorlang.executor.model import Model
from tensorlang.jit import Jitted
from tensorlang.kernel import Kernel
from tensorlang.schedule.stage import Stage

TEXT = (Path(__file__).parent.parent / "docs" / "reference.md").read_text(encoding="utf-8")
MODULES = {"tl": tl, "tl.ops": tl.ops, "tl.passes": tl.passes, "tl.onnx": tl.onnx, "tl.random": tl.random}
CLASSES = {
    "s": tl.Schedule,
    "stage": Stage,
    "kernel": Kernel,
    "model": Model,
    "g": tl.Graph,
    "jitted": Jitted,
    "page": Page,
}
OWNERS = MODULES | CLASSES
# The first cell of a row: (owner, name, parameters or "").
ENTRIES = [
    entry
    for cell in re.findall(r"^\| (.*?) \|", TEXT, re.M)
    for entry in re.findall(r"`([\w.]+)\.(\w+)(\(.*?\))?`", cell)
    if entry[0] in OWNERS
]


def parameters(function):
    """As the page writes them: with no `self` and no annotations."""
    signature = inspect.signature(getattr(function, "function", function))  # an operator's is its function's
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    text = str(inspect.Signature(bare))
    return text.replace(repr(tl.passes.DEFAULT), "DEFAULT").replace("'", '"')


def is_element_function(operator_name):
    """The page says once that each of these is an operator too."""
    return getattr(getattr(tl.ops, operator_name), "function", None) is getattr(tl, operator_name, False)


def test_it_names_every_public_name():
    public = {(owner, name) for owner, module in MODULES.items() for name in module.__all__}
    public -= {("tl.ops", name) for name in tl.ops.__all__ if is_element_function(name)}
    for owner, cls in CLASSES.items():
        members = [name for name in dir(cls) if not name.startswith("_")]
        if cls in (tl.Schedule, Stage):
            members = [name for name in members if hasattr(getattr(cls, name), "is_step")]
        public |= {(owner, name) for name in members if cls is not tl.Graph}
    assert sorted(public - {entry[:2] for entry in ENTRIES}) == []


def test_the_element_functions_that_it_lists_are_operators():
    section = TEXT.partition("## Element functions")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`tl\.(\w+)\(", section))
    assert listed == set(filter(is_element_function, tl.ops.__all__))


@pytest.mark.parametrize("owner", OWNERS)
def test_its_signatures_are_real(owner):
    entries = [(name, written) for each, name, written in ENTRIES if each == owner]
    assert entries
    if owner in MODULES:
        assert [name for name, _ in entries if name not in MODULES[owner].__all__] == []
    calls = [(name, written) for name, written in entries if written]
    assert calls == [(name, parameters(getattr(OWNERS[owner], name))) for name, _ in calls]
