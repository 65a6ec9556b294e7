"""Each notebook, run from top to bottom at its small size."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parent.parent / "notebooks"


def pictures(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return sum("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.script
@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_the_plots_that_it_was_saved_with(path):
    notebook = nbformat.read(path, 4)
    saved = pictures(notebook)
    (settings,) = [cell for cell in notebook.cells if "QUICK = False" in cell.source]
    settings.source = settings.source.replace("QUICK = False", "QUICK = True")
    NotebookClient(notebook, resources={"metadata": {"path": FOLDER}}).execute()
    assert pictures(notebook) == saved > 0
