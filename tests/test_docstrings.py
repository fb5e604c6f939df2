"""Every public function's docstring has an example that runs, given `np` and `tl`."""

import doctest
import inspect

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.runtime.support import get_num_threads
from tests.test_reference import ENTRIES, OWNERS


def public_callables():
    """Those that the reference shows with their parameters, once each."""
    names = [(owner, name) for owner, name, parameters in ENTRIES if parameters]
    found = {getattr(OWNERS[owner], name): f"{owner}.{name}" for owner, name in names}
    return [pytest.param(each, id=name) for each, name in (found | {tl.Function.script: "script"}).items()]


@pytest.fixture(autouse=True)
def no_lasting_effect(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    threads = get_num_threads()
    yield
    tl.set_num_threads(threads)


@pytest.mark.parametrize("function", public_callables())
def test_its_example_runs(function, request):
    text, name = inspect.getdoc(function) or "", request.node.callspec.id
    example = doctest.DocTestParser().get_doctest(text, {"np": np, "tl": tl}, name, None, 0)
    if "import torch" in text:
        pytest.importorskip("torch")
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted, f"{name} has no example"
    assert not failed
