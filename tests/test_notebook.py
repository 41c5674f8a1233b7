import os
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "docs/examples/questions.ipynb"


@pytest.mark.hub
def test_the_example_notebook_answers_each_question_in_five_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    first, foil, regions, parts = (cell.outputs[-1].data["text/html"] for cell in cells)
    assert all(len(cell.source.splitlines()) <= 5 for cell in cells[1:])
    assert "data:image/png" in first
    assert "left tower" in foil
    assert "control_other tower" in regions
    assert all(word in parts for word in ("people", "things", "too few data"))
