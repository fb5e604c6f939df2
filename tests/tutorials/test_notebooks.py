"""The tutorials assert their own results. `python tools/run_tutorials.py` stores their outputs."""

import json
import re

import nbformat
import pytest

from tools.run_tutorials import TUTORIALS, execute, lacks_package, needs_download

each_tutorial = pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outline(notebook):
    """Of each cell, what does not depend on the machine: the errors that it raises, and what it displays."""
    return [
        [
            output.get("ename") or sorted(output.data)
            for output in cell.outputs
            if output.output_type != "stream"
        ]
        for cell in code_cells(notebook)
    ]


@each_tutorial
def test_it_runs_as_its_stored_outputs_say(path):
    if needs_download(path):
        pytest.skip("it downloads a model")
    if lacks_package(path):
        pytest.skip("it needs an optional package")
    assert outline(execute(path)) == outline(nbformat.read(path, as_version=4))


@each_tutorial
def test_it_is_stored_after_one_clean_run(path):
    cells = code_cells(nbformat.read(path, as_version=4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    for cell in cells:
        errors = [output for output in cell.outputs if output.output_type == "error"]
        assert bool(errors) == ("raises-exception" in cell.metadata.get("tags", ()))
        assert "stderr" not in [output.get("name") for output in cell.outputs]
        assert not re.search(
            r"/(home|Users|tmp|work|root|usr)/\w+[/.]|~/|site-packages", json.dumps(cell.outputs)
        )


@each_tutorial
def test_its_links_lead_somewhere(path):
    cells = nbformat.read(path, as_version=4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (path.parent / target).exists()] == []


@each_tutorial
def test_each_exercise_has_a_solution_that_checks_itself(path):
    cells = nbformat.read(path, as_version=4).cells
    start = next((n for n, cell in enumerate(cells) if "## Exercises" in cell.source), None)
    if start is None:
        pytest.skip("it has no exercises")
    numbers = re.findall(r"^\d\.", cells[start].source.partition("## Exercises")[2], re.M)
    solutions = [cell.source for cell in cells[start:] if cell.cell_type == "code"]
    assert numbers == [source[2:4] for source in solutions] != []
    assert all("assert" in source for source in solutions)
