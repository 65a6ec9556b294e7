"""How a model did on the runs that it had not seen."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from guidejax.report.figure import Figure
from guidejax.report.style import BLUE, GREY, plain, tidy

MAX_RESPONSES = 12  # A taller figure could not be read.
LEAST_DOT, DOTS_AREA = 20, 300  # In square points. A dot's area shows how many tests it stands for.


def reliability_figure(validation: Any) -> Figure:
    """For one `Validation` or a mapping of them: claims against outcomes, and errors along x."""
    by_name = validation if isinstance(validation, Mapping) else {"": validation}
    shown = list(by_name.items())[:MAX_RESPONSES]
    columns = 1 + any(each.along is not None for _, each in shown)
    height = 4 if len(shown) == 1 else 3 * len(shown)
    figure = Figure((4.5 * columns, height), layout="constrained")
    for row, (name, each) in enumerate(shown):
        axes = figure.add_subplot(len(shown), columns, row * columns + 1)
        _claims(axes, each)
        axes.set_title(plain(name), loc="left", weight="bold")
        if each.along is not None:
            _errors(figure.add_subplot(len(shown), columns, row * columns + 2), each)
    return figure


def _claims(axes: Axes, validation: Any) -> None:
    claimed, actual, count = validation.reliability.T
    axes.plot([0, 1], [0, 1], color=GREY, lw=1, label="a perfect model")
    axes.plot(claimed, actual, color=BLUE, lw=1, label="this model")
    areas = LEAST_DOT + DOTS_AREA * count / count.sum()
    axes.scatter(claimed, actual, areas, BLUE, zorder=3)
    axes.set(
        xlabel="predicted chance of meeting a tolerance", ylabel="how often unseen runs met it"
    )
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    axes.set_aspect("equal")
    axes.legend(frameon=False, loc="upper left")
    tidy(axes)


def _errors(axes: Axes, validation: Any) -> None:
    (x, tolerance), (x_title, y_title) = validation.along, validation.axes
    axes.plot(x, tolerance * (100 if validation.relative else 1), color=BLUE, lw=1.2)
    unit = (
        ",\nin % of the value" if validation.relative else f",\nin {plain(y_title)}" * bool(y_title)
    )
    label = f"error that 4 runs in 5 stay within{unit}"
    axes.set(xlabel=plain(x_title, 60) or "x", ylabel=label, ylim=(0, None))
    tidy(axes)
