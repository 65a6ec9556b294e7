"""How a model did on the runs that it had not seen."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from guidejax.report.figure import Figure
from guidejax.report.style import BLUE, GREY, plain, tidy

MOST_RESPONSES = 12


def reliability_figure(validation: Any) -> Figure:
    """For one `Validation` or a mapping of them: claims against outcomes, and errors along x."""
    by_name = validation if isinstance(validation, Mapping) else {"": validation}
    shown = list(by_name.items())[:MOST_RESPONSES]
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
    axes.plot([0, 1], [0, 1], color=GREY, lw=1)
    axes.plot(claimed, actual, color=BLUE, lw=1)
    axes.scatter(claimed, actual, 20 + 300 * count / count.sum(), BLUE, zorder=3)
    axes.set(xlabel="claimed probability", ylabel="share that met the band", aspect="equal")
    tidy(axes)


def _errors(axes: Axes, validation: Any) -> None:
    (x, tolerance), (x_title, y_title) = validation.along, validation.axes
    axes.plot(x, tolerance * (100 if validation.relative else 1), color=BLUE, lw=1.2)
    unit = ", %" if validation.relative else f",\nin {plain(y_title)}" * bool(y_title)
    label = f"error that 4 runs in 5 stay within{unit}"
    axes.set(xlabel=plain(x_title, 60) or "x", ylabel=label, ylim=(0, None))
    tidy(axes)
