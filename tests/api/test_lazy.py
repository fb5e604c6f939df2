import importlib
import pickle

import pytest

import tensorlang as tl


def test_every_public_name_can_be_listed_and_had():
    importlib.import_module("tensorlang.api.tune")
    assert set(tl.__all__) <= set(dir(tl))
    assert all(getattr(tl, name) is not None for name in tl.__all__)
    assert pickle.loads(pickle.dumps(tl.tune)).__name__ == "tune"
    assert callable(tl.tune)


def test_another_name_is_an_ordinary_error():
    with pytest.raises(AttributeError, match="module 'tensorlang' has no attribute 'graf'"):
        tl.graf  # noqa: B018
