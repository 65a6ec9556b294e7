"""The files of a closed loop: those of a design, with every run and the way there."""

import numpy as np
import pandas as pd

from guidejax.loop.result import Refinement
from guidejax.report.design import Check, save_result
from guidejax.report.figure import Figure
from guidejax.report.plots import BLUE, GREEN, GREY, ORANGE, tidy
from guidejax.storage.files import FilePath, atomic_folder, check_destination
from guidejax.storage.tables import write_table

CAPTION = "How far each run's curve fell outside the band, and the runs that met it so far."


def save_refinement(result: Refinement, folder: FilePath, *, overwrite: bool) -> None:
    check_destination(folder, folder=True, overwrite=overwrite)
    claimed, miss = _claims_and_misses(result)
    cards = {"runs": f"{len(miss):,}", "designs claimed beforehand": f"{np.nansum(claimed):.0f}"}
    check = Check(result.curves, ("x", "response"), progress_figure(result), CAPTION, cards)
    with atomic_folder(folder) as scratch:
        save_result(result, scratch, check=check)
        # A failed run keeps its row, with no curve, so that it is read back as one.
        runs = [table for table in (result.data.to_pandas(), result.data.failed) if len(table)]
        write_table(pd.concat(runs), scratch / "runs.csv")
        write_table(result.history, scratch / "history.csv")


def progress_figure(result: Refinement) -> Figure:
    """Each run's miss, and the count of confirmed runs beside the count that was claimed."""
    claimed, miss = _claims_and_misses(result)
    number = np.arange(1, len(miss) + 1)
    figure = Figure((9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.scatter(number, miss, 12, [GREEN if value == 0 else ORANGE for value in miss], lw=0)
    if (failed := np.isnan(miss)).any():
        left.vlines(number[failed], 0, np.nanmax([0, *miss]) or 1, GREY, lw=0.6, label="failed")
        left.legend(frameon=False)
    left.set(xlabel="run", ylabel="largest miss of the band")
    right.plot(number, np.nancumsum(claimed), "--", color=BLUE, label="claimed beforehand")
    right.plot(number, np.cumsum(miss == 0), color=GREEN, label="confirmed")
    right.set(xlabel="run", ylabel="designs")
    right.legend(frameon=False)
    for axes in (left, right):
        tidy(axes)
    return figure


def _claims_and_misses(result: Refinement) -> np.ndarray:
    # By position, since a parameter may have taken one of these names.
    return result.history.iloc[:, -3:-1].to_numpy(float).T
