"""What release 0.1.0 stored still opens, prints the same and gives the same results.

That release wrote the samples in `format-1/`, each with its printed form and its results. Never write them
again. A new version of a format gets a folder of its own.
"""

import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tensorlang as tl
from tests.stored.programs import whole_numbers

SAMPLES = Path(__file__).with_name("format-1")


def sample(name):
    return pickle.loads((SAMPLES / f"{name}.pickle").read_bytes())


def assert_gives(call, entry):
    made = call(*entry["inputs"])
    for found, expected in zip(made if isinstance(made, tuple) else [made], entry["results"], strict=True):
        assert found.dtype == expected.dtype
        if isinstance(expected, tl.QuantizedArray):
            np.testing.assert_array_equal(found.data, expected.data, strict=True)
        else:
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["definitions", "element-functions"])
def test_tensors(name):
    stored = sample(name)
    placeholders, entries = stored["placeholders"], list(stored["entries"].values())
    for entry in entries:
        assert repr(entry["value"]) == entry["printed"]
    tensors = [entry["value"] for entry in entries]
    whole = {"inputs": entries[0]["inputs"], "results": [entry["results"][0] for entry in entries]}
    assert_gives(tl.build(tensors, placeholders), whole)
    assert_gives(lambda *given: tl.evaluate(tensors, dict(zip(placeholders, given, strict=True))), whole)


def test_dims_axes_and_expressions():
    stored = sample("values")
    values = stored["values"]
    assert {name: repr(values[name]) for name in stored["printed"]} == stored["printed"]
    assert isinstance(values["dim"], tl.Dim) and values["dim"] == tl.Dim("M")
    twice = tl.Compute((), lambda: tl.sum(values["read"], axis=values["axis"]) - values["reduction"])
    assert tl.build(twice)(np.float32([1, 2, 3, 4]), sizes={"M": 2}) == 14


def test_quantized_arrays_types_and_targets():
    stored = sample("values")
    values = stored["values"]
    assert (values["qint8"], values["quint8"]) == (tl.qint8(0.5, 3), tl.quint8(0.1))
    assert tl.ops.convert(values["array"], "float32").tolist() == [[-0.5, 0], [0.5, 124]]
    assert {name: getattr(values["host"], name) for name in stored["host"]} == stored["host"]
    assert (values["target"].cpu, values["target"].vector_bytes) == ("x86-64-v3", 32)
    doubled = tl.Compute(64, lambda i: values["constant"][i % 4] * 2)
    assert "vectorize" in str(tl.lower(doubled, target=values["target"]))


def test_operators():
    for name, operator in sample("values")["operators"].items():
        assert operator is getattr(tl.ops, name)


def test_schedules_print_the_same_steps():
    for entry in sample("schedules").values():
        assert str(entry["value"]) == entry["printed"]
        assert_gives(tl.build(entry["value"]), entry)


def test_a_stored_schedule_takes_further_steps_on_its_stored_loops():
    stored = sample("handles")
    stored["schedule"][stored["producer"]].vectorize(stored["loop"], 4)
    assert_gives(tl.build(stored["schedule"]), stored)


def test_lowered_functions():
    for entry in sample("functions").values():
        assert str(entry["value"]) == entry["printed"]
        assert_gives(tl.build(entry["value"]), entry)


@pytest.mark.parametrize("name", ["kernels", "models", "jitted"])
def test_callables(name):
    for entry in sample(name).values():
        assert_gives(entry["value"], entry)


def typed_names(printed):
    """The name and type of each node. A conversion to the stored type takes the place of its operand."""
    return dict(re.findall(r"^  (\w+)(?:#1)?: (.*?) = ", printed, re.MULTILINE))


def test_graphs():
    for name, entry in sample("graphs").items():
        if name == "quantized":  # its nodes now spell out what were the defaults
            assert typed_names(str(entry["value"])) == typed_names(entry["printed"])
        else:
            assert str(entry["value"]) == entry["printed"]
        assert_gives(tl.build(entry["value"]), entry)


def test_a_saved_tuning_module():
    A, B = tl.Placeholder(("M", 48), name="A"), tl.Placeholder((48, 32), name="B")
    k, n = tl.ReduceAxis(48, "k"), tl.ReduceAxis(32, "n")
    C = tl.Compute(("M", 32), lambda i, j: tl.sum(A[i, k] * B[k, j], axis=k), name="C")
    centred = tl.Compute(("M", 32), lambda i, j: C[i, j] - tl.sum(C[i, n], axis=n), name="centred")
    path = SAMPLES / "tuned.py.txt"
    schedule = runpy.run_path(str(path))["schedule"](centred)
    assert [f"    {line}" for line in str(schedule).splitlines()] == path.read_text().splitlines()[4:-1]
    a, b = whole_numbers(70, 48), whole_numbers(48, 32)
    np.testing.assert_array_equal(tl.build(schedule)(a, b), a @ b - (a @ b).sum(1, keepdims=True))
