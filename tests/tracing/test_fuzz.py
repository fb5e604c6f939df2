import pytest

from tests.tracing.fuzz import KINDS


@pytest.mark.parametrize(("kind", "count"), [("arrays", 100), ("history", 20), ("loops", 15)])
def test_random_programs_agree_with_numpy(kind, count):
    endings = [KINDS[kind](seed, compiles=seed == 1) for seed in range(count)]
    assert endings.count("agreed") > count * 0.6
