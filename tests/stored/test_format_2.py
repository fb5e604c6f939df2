"""Format 2 has weak tensors, and other defaults for quantized operands. Never write its samples again."""

import pickle
from pathlib import Path

import tensorlang as tl
from tests.stored.test_format_1 import assert_gives


def test_graphs():
    stored = Path(__file__).with_name("format-2") / "graphs.pickle"
    for entry in pickle.loads(stored.read_bytes()).values():
        assert str(entry["value"]) == entry["printed"]
        assert_gives(tl.build(entry["value"]), entry)


def test_complex_numbers_and_random_ones():
    stored = Path(__file__).with_name("format-2") / "values.pickle"
    for entry in pickle.loads(stored.read_bytes()).values():
        assert_gives(tl.build(entry["value"]), entry)


def test_loops_scatters_and_rankings():
    stored = Path(__file__).with_name("format-2") / "loops.pickle"
    for entry in pickle.loads(stored.read_bytes()).values():
        assert_gives(entry["value"], entry)


def test_funcs_tuples_and_recurrences():
    stored = Path(__file__).with_name("format-2") / "stages.pickle"
    for entry in pickle.loads(stored.read_bytes()).values():
        value = entry["value"]
        assert_gives(value if callable(value) else tl.build(value), entry)


def test_named_loops():
    stored = Path(__file__).with_name("format-2") / "names.pickle"
    for entry in pickle.loads(stored.read_bytes()).values():
        assert str(entry["value"]) == entry["printed"]
        assert "for pair in range(2):" in tl.lower(entry["value"]).script()
