"""Build the manual as a site: the README, docs/, the notebooks, and a reference made from the docstrings."""

from __future__ import annotations

import argparse
import inspect
import re
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

import tensorlang as tl

ROOT = Path(__file__).resolve().parent.parent
# What docs/reference.md calls an instance of each class.
_OWNERS = {
    **{f"tl.{name}": getattr(tl, name) for name in ("ops", "passes", "onnx", "random")},
    "tl": tl,
    "s": tl.Schedule,
    "stage": tl.Stage,
    "function": tl.Function,
    "kernel": tl.Kernel,
    "model": tl.Model,
    "g": tl.Graph,
    "jitted": tl.Jitted,
    "page": tl.Page,
}


def reference_pages() -> Iterator[tuple[str, str]]:
    """For each section of docs/reference.md that lists functions, a name and a page of their docstrings."""
    for section in (ROOT / "docs/reference.md").read_text("utf-8").split("\n## ")[1:]:
        title = section.partition("\n")[0]
        entries = [
            f".. function:: {owner}.{name}{parameters}\n\n"
            + textwrap.indent(inspect.getdoc(getattr(_OWNERS[owner], name)) or "", "   ")
            for cell in re.findall(r"^\| (.*?) \|", section, re.M)
            for owner, name, parameters in re.findall(r"`([\w.]+)\.(\w+)(\(.*?\))`", cell)
            if owner in _OWNERS
        ]
        if entries:
            heading = f"{title}\n{'=' * len(title)}"
            opening = "The examples follow `import numpy as np` and `import tensorlang as tl`."
            yield re.sub(r"\W+", "_", title.lower()), "\n\n".join([heading, opening, *entries]) + "\n"


def gather_sources(folder: Path) -> None:
    """As they lie in the checkout, so that their links hold. The README's table orders the manual."""
    for name in ("docs", "tutorials"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    shutil.copy(ROOT / "CHANGELOG.md", folder)
    (folder / "api").mkdir()
    reference = dict(reference_pages())
    for name, text in reference.items():
        (folder / f"api/{name}.rst").write_text(text, "utf-8")

    def contents(caption: str, pages: Iterable[str]) -> str:
        return "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```", ""])

    readme = (ROOT / "README.md").read_text("utf-8")
    manual = re.findall(r"^\| \[.*?\]\((docs/\w+)\.md\)", readme.partition("## Manual")[2], re.M)
    parts = [
        contents("Tutorials", sorted(f"tutorials/{path.stem}" for path in ROOT.glob("tutorials/*.ipynb"))),
        contents("Manual", [*manual, "CHANGELOG"]),
        contents("Functions", (f"api/{name}" for name in reference)),
    ]
    (folder / "index.md").write_text(readme + "".join(parts), "utf-8")


def main() -> int:
    from sphinx.cmd.build import build_main

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("build/site"), help="%(default)s")
    output = parser.parse_args().output
    with tempfile.TemporaryDirectory() as folder:
        sources, built = Path(folder, "sources"), Path(folder, "html")
        gather_sources(sources)
        options = [
            "--quiet",
            "--fail-on-warning",
            "--conf-dir",
            ROOT / "docs",
            "--doctree-dir",
            Path(folder, "trees"),
        ]
        status: int = build_main([str(each) for each in (*options, sources, built)])
        shutil.copytree(built, output, dirs_exist_ok=True)
    print(f"Open {output / 'index.html'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
