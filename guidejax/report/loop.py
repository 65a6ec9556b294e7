"""The files of a closed loop: those of a design, with every run and the way there."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from matplotlib.axes import Axes

from guidejax.loop.result import Refinement
from guidejax.report.design import Check, write_result
from guidejax.report.figure import Figure
from guidejax.report.style import BLUE, GREEN, GREY, ORANGE, plain, tidy
from guidejax.storage.destinations import results_folder
from guidejax.storage.earlier import LOOP_MODEL, RUNS
from guidejax.storage.files import FilePath
from guidejax.storage.tables import write_table

CAPTION = (
    "Each dot is a run: green if it met the target, and orange if not. On the right, how many "
    "have passed so far, and how many the model had expected to pass before they were made."
)
MOST_OBJECTIVES = 2  # That are plotted.
DOT_AREA = 12  # Square points.


class Progress(NamedTuple):
    """The last columns of a history. `missed` is None for a lone band."""

    objectives: pd.DataFrame
    missed: pd.Series | None
    claimed: Float[np.ndarray, " n"]
    miss: Float[np.ndarray, " n"]

    @classmethod
    def of(cls, result: Refinement) -> Progress:
        # By position, since a parameter may have taken one of these names.
        history, is_spec = result.history, result.spec.lone_band is None
        end = -4 if is_spec else -3  # The last are `missed`, `claimed`, `miss` and `failure`.
        objectives = history.iloc[:, end - result.objectives.shape[1] : end]
        claimed, miss = history.iloc[:, -3:-1].to_numpy(float).T
        return cls(objectives, history.iloc[:, end] if is_spec else None, claimed, miss)

    @property
    def number(self) -> Int[np.ndarray, " n"]:
        return np.arange(1, len(self.miss) + 1)

    @property
    def colours(self) -> list[str]:
        return [GREEN if miss == 0 else ORANGE for miss in self.miss]


def save_refinement(
    result: Refinement, folder: FilePath, *, overwrite: bool, resuming: bool = False
) -> None:
    """Write all the files or none. If `resuming`, the loop's own earlier ones are replaced."""
    with results_folder(folder, overwrite=overwrite, resuming=resuming) as scratch:
        _write_refinement(result, scratch)


def _write_refinement(result: Refinement, scratch: Path) -> None:
    result.model.save(scratch / LOOP_MODEL)
    # A failed run keeps its row, with no curve, so that it is read back as one.
    runs = [table for table in (result.data.to_pandas(), result.data.failed) if len(table)]
    write_table(pd.concat(runs), scratch / RUNS)
    write_table(result.history, scratch / "history.csv")
    progress = Progress.of(result)
    cards = {"runs made": f"{len(progress.miss):,}"}
    if (passed := (progress.miss == 0).sum()) != len(result.designs):
        cards["runs passed"] = f"{passed:,}"
    write_result(
        result, scratch, Check(result.values, None, progress_figure(result), CAPTION, cards)
    )


def progress_figure(result: Refinement) -> Figure:
    """What each run missed, the count of runs that passed, and each run's objectives."""
    progress = Progress.of(result)
    objectives = list(progress.objectives.items())[:MOST_OBJECTIVES]
    figure = Figure((9, 6.2 if objectives else 3.2), layout="constrained")
    rows = figure.subfigures(1 + bool(objectives), squeeze=False)[:, 0]
    left, right = rows[0].subplots(1, 2)
    if progress.missed is None:
        _misses(left, progress)
    else:
        _missed_requirements(left, progress, result.checklist.names)
    _counts(right, progress, len(result.spec.combinations))
    for at, (name, values) in enumerate(objectives):
        axes = rows[1].add_subplot(1, len(objectives), at + 1)
        axes.scatter(progress.number, values, DOT_AREA, progress.colours, lw=0)
        axes.set(ylabel=plain(str(name), 40))
    for axes in figure.axes:
        axes.set(xlabel="run")
        tidy(axes)
    return figure


def _misses(axes: Axes, progress: Progress) -> None:
    axes.scatter(progress.number, progress.miss, DOT_AREA, progress.colours, lw=0)
    if (failed := np.isnan(progress.miss)).any():
        top = np.nanmax([0, *progress.miss]) or 1
        axes.vlines(progress.number[failed], 0, top, GREY, lw=0.6, label="gave no result")
        axes.legend(frameon=False)
    axes.set(ylabel="farthest distance outside the band")


def _missed_requirements(axes: Axes, progress: Progress, names: list[str]) -> None:
    """A row for each requirement that some run missed more than any other."""
    assert progress.missed is not None
    missed = [name for name in names if name in set(progress.missed)]
    rows = 1 + pd.Index(missed, str).get_indexer(progress.missed)
    labels = ["passed", *(f"missed {plain(name)}" for name in missed)]
    if (failed := np.isnan(progress.miss)).any():
        rows, labels = np.where(failed, len(labels), rows), [*labels, "gave no result"]
    axes.scatter(progress.number, rows, DOT_AREA, progress.colours, lw=0)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)


def _counts(axes: Axes, progress: Progress, conditions: int) -> None:
    """The runs that passed, beside the sum of the probabilities that the model gave them.

    A probability is for all of a design's conditions, so single runs pass at least that often.
    """
    label = "expected to pass, at least" if conditions > 1 else "expected to pass"
    axes.plot(progress.number, np.nancumsum(progress.claimed), "--", color=BLUE, label=label)
    axes.plot(progress.number, np.cumsum(progress.miss == 0), color=GREEN, label="passed")
    axes.set(ylabel="runs so far")
    axes.legend(frameon=False)
