import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption("--update-docs", action="store_true", help="write the examples' output into the manual")


def pytest_configure(config):
    """Before any test module is imported, so that no build ever reaches the user's own cache."""
    folder, environment = tempfile.TemporaryDirectory(prefix="tensorlang-"), pytest.MonkeyPatch()
    environment.setenv("TENSORLANG_CACHE_DIR", folder.name)
    environment.delenv("TENSORLANG_CACHE", raising=False)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)


@pytest.fixture
def counts(monkeypatch):
    """How many times a function has been run by the tracer, and each variant that has been compiled."""
    from tensorlang.tracing.traced_call import TracedCall
    from tensorlang.tracing.variant import Variant

    found = {"runs": 0, "variants": set()}
    record, model = TracedCall.__init__, Variant.model

    def counted(self, *given):
        found["runs"] += 1
        record(self, *given)

    monkeypatch.setattr(TracedCall, "__init__", counted)
    monkeypatch.setattr(
        Variant, "model", property(lambda self: found["variants"].add(self) or model.__get__(self))
    )
    return found
