import dataclasses

import pytest

from tests.graph import fuzz


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_random_graphs_agree_with_numpy(first):
    for seed in range(first, first + 30):
        fuzz.check(seed, compiles=seed == first)


def test_a_wrong_pass_is_caught_and_its_program_printed(monkeypatch):
    def swap_operands(graph):
        def swap(node, new):
            return (
                new.add(dataclasses.replace(node, operands=node.operands[::-1]))
                if node.op == "subtract"
                else None
            )

        return graph.rewrite(swap)

    monkeypatch.setattr(fuzz, "PASSES", [swap_operands])
    with pytest.raises(AssertionError, match="swap_operands") as caught:
        for seed in range(30):
            fuzz.check(seed, compiles=False)
    assert "x0 = np.array(" in caught.value.__notes__[0]
