"""Run the tutorials again, and store their outputs."""

from __future__ import annotations

import argparse
import importlib.util
import os
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

ROOT = Path(__file__).resolve().parent.parent
TUTORIALS = sorted(ROOT.glob("tutorials/*.ipynb"))


def needs_download(path: Path) -> bool:
    """A notebook says so in its metadata, as `"needs_download": true`."""
    return bool(nbformat.read(path, as_version=4).metadata.get("needs_download"))


def lacks_package(path: Path) -> bool:
    """A notebook names one that is optional in its metadata, as `"needs_package": "torch"`."""
    name = nbformat.read(path, as_version=4).metadata.get("needs_package")
    return bool(name) and importlib.util.find_spec(name) is None


def execute(path: Path) -> nbformat.NotebookNode:
    """Run it on this checkout. It must leave no file, and only a cell tagged `raises-exception` may fail."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        # The kernel listens on sockets in that private folder, and on no port.
        private = Config(KernelManager={"transport": "ipc", "ip": str(Path(folder, ".kernel"))})
        client = NotebookClient(notebook, config=private, record_timing=False, coalesce_streams=True)
        client.execute(cwd=folder, env={**os.environ, "PYTHONPATH": str(ROOT)})
        if left := [name for name in os.listdir(folder) if not name.startswith(".kernel")]:
            raise RuntimeError(f"{path.name} leaves files behind: {', '.join(left)}")
    return notebook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all that need no download")
    for path in parser.parse_args().notebooks or [each for each in TUTORIALS if not needs_download(each)]:
        print(path.name, flush=True)
        nbformat.write(execute(path), path)


if __name__ == "__main__":
    main()
