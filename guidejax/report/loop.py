"""The files of a closed loop: those of a design, with every run and the way there."""

from pathlib import Path

import numpy as np
import pandas as pd

from guidejax.loop.result import Refinement
from guidejax.report.design import Check, write_result
from guidejax.report.figure import Figure
from guidejax.report.style import BLUE, GREEN, GREY, ORANGE, tidy
from guidejax.storage.destinations import results_folder
from guidejax.storage.earlier import LOOP_MODEL, RUNS
from guidejax.storage.files import FilePath
from guidejax.storage.tables import write_table

CAPTION = "How far each run's curve fell outside the band, and the runs that met it so far."


def save_refinement(
    result: Refinement, folder: FilePath, *, overwrite: bool, resuming: bool = False
) -> None:
    with results_folder(folder, overwrite=overwrite, resuming=resuming) as scratch:
        _write_refinement(result, scratch)


def _write_refinement(result: Refinement, scratch: Path) -> None:
    result.model.save(scratch / LOOP_MODEL)
    # A failed run keeps its row, with no curve, so that it is read back as one.
    runs = [table for table in (result.data.to_pandas(), result.data.failed) if len(table)]
    write_table(pd.concat(runs), scratch / RUNS)
    write_table(result.history, scratch / "history.csv")
    claimed, miss = _claims_and_misses(result)
    cards = {"runs": f"{len(miss):,}", "were expected to work": f"{np.nansum(claimed):.0f}"}
    check = Check(result.curves, ("x", "response"), progress_figure(result), CAPTION, cards)
    write_result(result, scratch, check)


def progress_figure(result: Refinement) -> Figure:
    """Each run's miss, and the count of confirmed runs beside the count that was expected."""
    claimed, miss = _claims_and_misses(result)
    number = np.arange(1, len(miss) + 1)
    figure = Figure((9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.scatter(number, miss, 12, [GREEN if value == 0 else ORANGE for value in miss], lw=0)
    if (failed := np.isnan(miss)).any():
        left.vlines(number[failed], 0, np.nanmax([0, *miss]) or 1, GREY, lw=0.6, label="failed")
        left.legend(frameon=False)
    left.set(xlabel="run", ylabel="largest miss of the band")
    right.plot(number, np.nancumsum(claimed), "--", color=BLUE, label="expected to work")
    right.plot(number, np.cumsum(miss == 0), color=GREEN, label="confirmed")
    right.set(xlabel="run", ylabel="designs")
    right.legend(frameon=False)
    for axes in (left, right):
        tidy(axes)
    return figure


def _claims_and_misses(result: Refinement) -> np.ndarray:
    # By position, since a parameter may have taken one of these names.
    return result.history.iloc[:, -3:-1].to_numpy(float).T
