"""The figures of a result: its responses, and where its designs lie among the parameters."""

import numpy as np
from matplotlib.ticker import MaxNLocator

from guidejax.inverse.result import Result
from guidejax.problem.parameters import Categorical, Parameter, Real, is_fixed, is_log
from guidejax.report.figure import Figure
from guidejax.report.responses import curves_figure
from guidejax.report.style import BLUE, GREY, ORANGE, PALE_BLUE, plain, tidy

__all__ = ["curves_figure", "pairs_figure", "ranges_figure"]

MOST_RANGES = 40
MOST_PAIRED, TICKS = 5, 4
MOST_DRAWS, MOST_RUNS = 2000, 1000
PAIR_MARGINS = 0.95, 0.6, 0.2, 0.45  # In inches: left, bottom, right and top.
MOST_LABELS = 8  # Of a parameter, that are written in its bar.


def ranges_figure(result: Result) -> Figure:
    """Each parameter of the designs, against the range of the model's space."""
    shown = _varied(result)[:MOST_RANGES]
    figure = Figure((9, 0.4 + 0.36 * len(shown)), layout="constrained")
    axes = figure.subplots()
    shares = _shares(result, result.space.vectors(result.designs))
    rng = np.random.default_rng(0)
    for row, position in enumerate(shown):
        axes.barh(row, 1, 0.7, color=GREY, alpha=0.35)
        for place, text in _marks(_kinds(result)[position]):
            side, gap = ("left", 4) if place == 1 else ("right", -6)
            axes.annotate(
                text,
                (place, row),
                (gap, 0),
                textcoords="offset points",
                ha=side,
                va="center",
                size=8,
            )
        heights = row + rng.uniform(-0.25, 0.25, len(shares))
        axes.scatter(shares[:, position], heights, 9, BLUE, alpha=0.6, lw=0)
    names = [plain(result.space.names[position]) for position in shown]
    axes.set_yticks(range(len(shown)), names)
    axes.set(xticks=[], ylim=(max(len(shown), 1) - 0.4, -0.6))
    axes.margins(x=0.12)
    axes.use_sticky_edges = False
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)
    return figure


def pairs_figure(result: Result) -> Figure | None:
    """Draws and designs, by pairs of the parameters that the target pins down most."""
    space = result.space
    draws, designs = space.vectors(result.draws)[::2][:MOST_DRAWS], space.vectors(result.designs)
    spread = _shares(result, draws if len(draws) else designs).std(0)
    numeric = [i for i in _varied(result) if not space.labels[space.names[i]]]
    shown = sorted(sorted(numeric, key=spread.__getitem__)[:MOST_PAIRED])
    if len(shown) < 2:
        return None
    runs = result.model.runs
    layers = [(draws, PALE_BLUE, 4, "other candidates"), (designs, ORANGE, 10, "designs")]
    if runs is not None:
        layers.insert(0, (space.vectors(runs.designs.iloc[:MOST_RUNS]), GREY, 3, "training runs"))
    layers, side = [layer for layer in layers if len(layer[0])], len(shown) - 1
    # Fitting so many axes to their labels would take longer than finding the designs.
    figure = Figure(size := (max(2.2 * side, 6), max(2 * side, 4)))
    left, bottom, right, top = np.divide(PAIR_MARGINS, size * 2)
    grid = figure.add_gridspec(
        side, side, left=left, bottom=bottom, right=1 - right, top=1 - top, wspace=0.1, hspace=0.1
    )
    for row, column in np.transpose(np.tril_indices(side)).tolist():
        axes, pair = figure.add_subplot(grid[row, column]), (shown[column], shown[row + 1])
        for vectors, colour, area, label in layers:
            axes.scatter(vectors[:, pair[0]], vectors[:, pair[1]], area, colour, lw=0, label=label)
        x, y = (space.names[position] for position in pair)
        scales = ["log" if is_log(space.parameters[name]) else "linear" for name in (x, y)]
        axes.set(xlabel=plain(x), ylabel=plain(y), xscale=scales[0], yscale=scales[1])
        for axis, scale in zip((axes.xaxis, axes.yaxis), scales, strict=True):
            if scale == "linear":
                axis.set_major_locator(MaxNLocator(TICKS, steps=[1, 2, 5, 10]))
        axes.tick_params(which="both", labelsize=8)
        axes.label_outer()
        tidy(axes)
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="upper right",
        frameon=False,
        markerscale=2.5,
        ncols=3,
    )
    return figure


def _kinds(result: Result) -> list[Parameter]:
    """The designed parameters, with their ranges in the model's space."""
    return [result.model.space.parameters[name] for name in result.space.names]


def _varied(result: Result) -> list[int]:
    return [at for at, kind in enumerate(_kinds(result)) if not is_fixed(kind)]


def _shares(result: Result, vectors: np.ndarray) -> np.ndarray:
    """0 at the low end of each parameter's range in the model's space, and 1 at the high end."""
    pairs = zip(_kinds(result), vectors.T, strict=True)
    return np.stack([_scale(kind).share(values) for kind, values in pairs], axis=1)


def _scale(kind: Parameter) -> Real:
    return Real(-0.5, len(kind.labels) - 0.5) if isinstance(kind, Categorical) else kind


def _marks(kind: Parameter) -> list[tuple[float, str]]:
    """The ends of a range, or the labels, each with its place in the bar."""
    if not isinstance(kind, Categorical):
        return [(0, f"{kind.low:.4g}"), (1, f"{kind.high:.4g}")]
    shown = kind.labels if len(kind.labels) <= MOST_LABELS else ()
    return [(_scale(kind).share(at), plain(str(label), 14)) for at, label in enumerate(shown)]
