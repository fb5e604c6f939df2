"""`names=` of split, tile and fuse."""

import pickle

import pytest

import tensorlang as tl


def named_schedule():
    A = tl.Placeholder((8, 8), name="A")
    B = tl.Compute((8, 8), lambda y, x: A[y, x] + 1, name="B")
    s = tl.Schedule(B)
    top, left, _, column = s[B].tile(*s[B].axes, 2, 4, names=("top", "left", "row", "column"))
    s[B].fuse(top, left, names="tile")
    s[B].split(column, 2, names=["pair", "for"])
    return s, B


def test_loops_take_the_names_through_print_and_pickle():
    s, B = named_schedule()
    exec(str(s), rebuilt := {"tl": tl, "B": B})
    for each in (s, rebuilt["s"], pickle.loads(pickle.dumps(s))):
        assert repr(each[each.outputs[0]]) == "Stage(B: tile, row, pair, for)"
    assert "for pair in range(2):" in tl.lower(s).script()


@pytest.mark.parametrize("names", ["ab", ("a",), ("a", "b", "c"), ("a", 1), ("a", ""), 7])
def test_names_that_do_not_fit(names):
    s = tl.Schedule(B := tl.Compute((8,), lambda i: i))
    with pytest.raises(tl.ScheduleError, match="a string for each new loop"):
        s[B].split(s[B].axes[0], 2, names=names)
    assert not s.steps
