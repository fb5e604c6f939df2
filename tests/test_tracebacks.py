import traceback

import numpy as np
import pytest

import tensorlang as tl

A = tl.Placeholder(("N",), name="A")
B = tl.Compute(("N",), lambda i: A[i + 1], name="B")
OUT_OF_RANGE = np.array([7])


def graph_value():
    return tl.Graph().input((3,))


MISTAKES = {
    "shape": lambda: tl.Placeholder((-1,)),
    "index": lambda: A[0, 0],
    "if": lambda: tl.Compute(("N",), lambda i: 1 if A[i] else 0),
    "types": lambda: tl.Compute(("N",), lambda i: tl.popcount(A[i])),
    "operator": lambda: A[0] << 1,
    "pad": lambda: tl.pad(A, 1, mode="?"),
    "step": lambda: tl.Schedule(B)[B].split(tl.Var("v"), 2),
    "stage": lambda: tl.Schedule(B)[A],
    "lower": lambda: tl.lower(B, []),
    "build": lambda: tl.build(B, []),
    "evaluate": lambda: tl.evaluate(B, {}),
    "dtype": lambda: tl.build(B)(np.ones(3)),
    "bounds": lambda: tl.build(B)(np.ones(3, "float32")),
    "data": lambda: tl.ops.take(np.ones(3), OUT_OF_RANGE),
    "broadcast": lambda: tl.ops.add(np.ones(3), np.ones(4)),
    "graph input": lambda: tl.Graph().input((3,), "no type"),
    "graph operator": lambda: graph_value() + np.ones(4),
    "graph index": lambda: graph_value()[0, 0],
    "jit": lambda: tl.jit(lambda x: x if x.sum() > 0 else None)(np.ones(3)),
    "show": lambda: tl.show(3),
}


def frames(mistake, kind=tl.TensorlangError):
    with pytest.raises(kind) as caught:
        mistake()
    return traceback.extract_tb(caught.tb)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_traceback_leads_to_the_users_line(name):
    found = frames(MISTAKES[name])
    own = [frame for frame in found if frame.filename == __file__]
    assert own[-1].line.startswith(f'"{name}"')
    # Calls that are too quick to afford a wrapper keep a frame or two.
    assert len(found) - len(own) <= (name in ("operator", "broadcast", "graph operator")) * 2


def test_the_whole_traceback_on_request(monkeypatch):
    monkeypatch.setenv("TENSORLANG_FULL_TRACEBACK", "1")
    assert frames(MISTAKES["build"])[-1].filename != __file__


def test_other_exceptions_keep_every_frame():
    found = frames(lambda: tl.Compute((3,), lambda i: 1 // 0), ZeroDivisionError)
    assert any(frame.filename != __file__ for frame in found)
