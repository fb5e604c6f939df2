import dataclasses
import functools
import json
import pickle

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir import make, plain
from tensorlang.ir.expr import Binary, Op, Var
from tests.stored.programs import assert_same_bits, assorted, packed_layer, whole_numbers


def dumped(tensors):
    return plain.dump(tuple(tensor.buffer for tensor in tensors))


def test_a_definition_comes_back_with_its_values():
    outputs, inputs = assorted()
    stored = dumped([*outputs, *inputs])
    *loaded, x, scale = tensors = [tl.Tensor(buffer) for buffer in plain.load(*stored)]
    assert dumped(tensors).text == stored.text
    data = whole_numbers(9)
    expected = tl.evaluate(outputs, dict(zip(inputs, (data, 2.0), strict=True)))
    assert_same_bits(tl.evaluate(loaded, {x: data, scale: 2.0}), expected)


@pytest.mark.parametrize("after", [None, "memory"])
def test_a_function_comes_back_with_its_loops(after):
    function = tl.lower(packed_layer(whole_numbers(3, 11)).s, after=after)
    assert str(pickle.loads(pickle.dumps(function))) == str(function)


def test_equal_structures_give_equal_text_whatever_their_data():
    first, second = (dumped([packed_layer(whole_numbers(3, 5, seed=seed)).C]) for seed in (1, 2))
    assert first.text == second.text
    assert not np.array_equal(*first.attachments, *second.attachments)


def test_loaded_variables_are_new_and_keep_their_order():
    older, newer = Var.fresh("i"), Var.fresh("i")
    loaded = plain.load(*plain.dump(make.sub(newer, older)))
    assert newer.serial < loaded.b.serial < loaded.a.serial


def test_depth_and_sharing_cost_neither_recursion_nor_size():
    deep = functools.reduce(lambda half, _: Binary(Op.ADD, half, half), range(5000), Var.size("N"))
    stored = plain.dump(deep)
    assert len(stored.text) < 100 * 5000
    assert plain.load(*stored) is deep


def altered(**changes):
    return json.dumps(json.loads(plain.dump(Var.size("N")).text) | changes)


def test_a_newer_version_is_refused():
    with pytest.raises(tl.DefinitionError, match=rf"format version {plain.VERSION + 1}.*Upgrade tensorlang"):
        plain.load(altered(version=plain.VERSION + 1))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        altered()[:-9],
        altered(rows=[["Path", {}]]),
        altered(rows=[["Int", {"value": 1, "unit": "m"}]]),
        altered(value={"row": 7}),
        altered(value={"attachment": 0}),
    ],
)
def test_damaged_text_is_refused(text):
    with pytest.raises(tl.DefinitionError, match="damaged, or comes from a newer tensorlang"):
        plain.load(text)


def test_two_classes_cannot_be_stored_under_one_name():
    with pytest.raises(AssertionError, match="Buffer"):
        plain.storable(dataclasses.make_dataclass("Buffer", []))
