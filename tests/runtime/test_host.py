from dataclasses import replace

import pytest

from tensorlang.compiler.compile import load_function
from tensorlang.errors import ArgumentError
from tensorlang.ir import make
from tensorlang.ir.types import FLOAT32
from tensorlang.runtime import host
from tensorlang.runtime.host import host_target, require_runnable, resolve_target
from tests.codegen.handmade import elementwise


def test_the_default_is_the_host():
    assert resolve_target(None) == resolve_target("host") == resolve_target(host_target()) == host_target()
    assert 0 < host_target().l1_bytes <= host_target().l2_bytes


@pytest.mark.parametrize(
    ("name", "vector_bytes", "has_fma"),
    [
        ("x86-64", 16, False),
        ("x86-64-v2", 16, False),
        ("avx2", 32, True),
        ("avx512", 64, True),
        ("aarch64", 16, True),
    ],
)
def test_named_targets(name, vector_bytes, has_fma):
    target = resolve_target(name)
    assert (target.vector_bytes, target.has_fma) == (vector_bytes, has_fma)


@pytest.mark.parametrize("target", ["pentium9", "", 3, ["avx2"], replace(host_target(), cpu="pentium9")])
def test_unknown_targets_list_the_choices(target):
    with pytest.raises(ArgumentError, match=r"one of 'host', 'x86-64', .*'aarch64'"):
        resolve_target(target)


def test_another_architecture_is_refused():
    foreign = resolve_target("aarch64" if host_target().is_x86 else "x86-64")
    with pytest.raises(ArgumentError, match="cannot run code for the target"):
        load_function(elementwise(make.add, [FLOAT32] * 2), foreign)


def test_missing_features_are_named(monkeypatch):
    older = resolve_target("avx2")
    monkeypatch.setattr(host, "host_target", lambda: older)
    require_runnable(resolve_target("x86-64-v2"))
    with pytest.raises(ArgumentError, match="this CPU lacks avx512bw"):
        require_runnable(resolve_target("avx512"))
