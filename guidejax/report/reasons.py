"""Why the designs are as they are: what limits them, what they trade, and what matters most."""

from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from guidejax.inverse.result import Result
from guidejax.report.figure import Figure
from guidejax.report.style import BLUE, GREY, ORANGE, plain, tidy

MOST_BARS = 20
MOST_PAIRS = 6


def requirements_figure(result: Result) -> Figure | None:
    """Each requirement's chance of failing by itself: a bar for the mean, and a dot a design."""
    if not result.requirements.shape[1]:
        return None
    failing = 100 * (1 - result.requirements)
    failing = failing[failing.mean().nlargest(MOST_BARS).index]
    figure = Figure((9, 0.9 + 0.4 * failing.shape[1]), layout="constrained")
    axes = figure.subplots()
    _bars(axes, failing.mean(), GREY, "chance that it fails, %")
    rng = np.random.default_rng(0)
    for row, name in enumerate(failing):
        heights = row + rng.uniform(-0.25, 0.25, len(failing))
        axes.scatter(failing[name], heights, 9, BLUE, alpha=0.6, lw=0, zorder=2, clip_on=False)
    return figure


def trade_off_figure(result: Result) -> Figure | None:
    """Pairs of objectives, or a lone one against the probability."""
    columns = [(str(name), values) for name, values in result.objectives.items()]
    if not columns:
        return None
    columns += [("probability, %", 100 * result.probability)] * (len(columns) == 1)
    pairs = list(combinations(columns, 2))[:MOST_PAIRS]
    across, rows = min(len(pairs), 3), -(-len(pairs) // 3)
    figure = Figure((6 if len(pairs) == 1 else 9, 3.4 * rows), layout="constrained")
    for at, ((x_name, x), (y_name, y)) in enumerate(pairs):
        axes = figure.add_subplot(rows, across, at + 1)
        axes.scatter(x, y, 16, BLUE, lw=0)
        axes.set(xlabel=plain(x_name, 44), ylabel=plain(y_name, 40))
        tidy(axes)
    return figure


def sensitivity_figure(result: Result) -> Figure:
    titles = {
        "loss_if_moved": ("points of probability lost if it is a little off", BLUE),
        "gain_if_exact": ("points of yield gained if it has no scatter", ORANGE),
    }
    columns = {
        name: 100 * values.dropna().nlargest(MOST_BARS)
        for name, values in result.sensitivity.items()
    }
    figure = Figure((9, 0.9 + 0.3 * max(map(len, columns.values()))), layout="constrained")
    for at, (name, values) in enumerate(columns.items()):
        title, colour = titles[str(name)]
        _bars(figure.add_subplot(1, len(columns), at + 1), values, colour, title)
    return figure


def _bars(axes: Axes, values: pd.Series, colour: str, title: str) -> None:
    axes.barh(range(len(values)), values, 0.7, color=colour)
    axes.set_yticks(range(len(values)), [plain(str(name), 44) for name in values.index])
    axes.set(xlabel=title, ylim=(len(values) - 0.4, -0.6))
    tidy(axes)
