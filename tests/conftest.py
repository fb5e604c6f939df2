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
