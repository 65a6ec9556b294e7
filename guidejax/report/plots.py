"""Figures of results and of validation. None of them touches pyplot."""

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from guidejax.inverse.result import Result
from guidejax.model.validation import PROMISE, Validation
from guidejax.problem.parameters import Categorical, Real, is_fixed, is_log
from guidejax.report.figure import Figure

BLUE, ORANGE, GREEN, GREY, INK = "#1f5fa8", "#d9730d", "#2f8f5b", "#b4bcc6", "#1c2430"
BAND = "#faecc0"
MOST_CURVES = 200
MOST_RANGES = 40
MOST_PAIRED = 5


def curves_figure(
    result: Result,
    simulated: Float[np.ndarray, "n k"] | None = None,
    labels: tuple[str, str] = ("x", "response"),
) -> Figure:
    """The band, the predicted and any simulated curves, and the nearest run."""
    figure = Figure((9, 4.4), layout="constrained")
    axes = figure.subplots()
    model, grid = result.model, result.model.grid
    limits, band = result.target.limits(grid), result.target.on(grid)
    if result.found:
        _bundle(axes, grid, result.prediction.mean, BLUE, "predicted")
    else:
        _bundle(axes, grid, model.predict(result.closest).mean, BLUE, "closest design, predicted")
    if simulated is not None:
        met = limits.contains(simulated)
        _bundle(axes, grid, simulated[met], GREEN, "simulated, in the band")
        _bundle(axes, grid, simulated[~met], ORANGE, "simulated, outside it")
    if model.runs is not None:
        curves = model.runs.responses
        gaps = np.maximum(band.lower - curves, curves - band.upper).max(1)
        axes.plot(
            grid, curves[gaps.argmin()], "--", color=INK, lw=1.2, label="closest training run"
        )
    for edge in limits.band:  # What is asked between two points is marked where it was stated.
        places, values = limits.between.extend(grid)[len(grid) :], edge[len(grid) :]
        axes.plot(places, np.where(np.isfinite(values), values, np.nan), "_", color="#8a6d1a")
    if model.knee is not None:
        axes.set_yscale("asinh", linear_width=model.knee)
    for edge in band:
        axes.plot(grid, np.where(np.isfinite(edge), edge, np.nan), color="#8a6d1a", lw=0.8)
    axes.autoscale_view()
    bottom, top = axes.get_ylim()
    lower, upper = np.clip(band, bottom, top)
    axes.fill_between(grid, lower, upper, band.binding, color=BAND, lw=0, zorder=0, label="target")
    axes.set(xlabel=labels[0], ylabel=labels[1], ylim=(bottom, top))
    axes.legend(frameon=False)
    tidy(axes)
    return figure


def ranges_figure(result: Result) -> Figure:
    """Each parameter of the designs, against the range of the model's space."""
    shown = _varied(result)[:MOST_RANGES]
    figure = Figure((9, 0.9 + 0.36 * len(shown)), layout="constrained")
    axes = figure.subplots()
    shares = _shares(result, result.space.vectors(result.designs))
    rng = np.random.default_rng(0)
    for row, position in enumerate(shown):
        axes.barh(row, 1, 0.7, color=GREY, alpha=0.35)
        heights = row + rng.uniform(-0.25, 0.25, len(shares))
        axes.scatter(shares[:, position], heights, 9, BLUE, alpha=0.6, lw=0)
    names = [_plain(result.space.names[position]) for position in shown]
    axes.set_yticks(range(len(shown)), names)
    axes.set(xlabel="position in the model's range", ylim=(max(len(shown), 1) - 0.4, -0.6))
    tidy(axes)
    return figure


def pairs_figure(result: Result) -> Figure | None:
    """Draws and designs, by pairs of the parameters that the target pins down most."""
    space = result.space
    draws, designs = space.vectors(result.draws)[::2][:2000], space.vectors(result.designs)
    spread = _shares(result, draws if len(draws) else designs).std(0)
    numeric = [i for i in _varied(result) if not space.labels[space.names[i]]]
    shown = sorted(sorted(numeric, key=spread.__getitem__)[:MOST_PAIRED])
    if len(shown) < 2:
        return None
    runs = result.model.runs
    layers = [(draws, "#8fb8e6", 4, "posterior draws"), (designs, ORANGE, 10, "designs")]
    if runs is not None:
        layers.insert(0, (space.vectors(runs.designs.iloc[:1000]), GREY, 3, "training runs"))
    layers, side = [layer for layer in layers if len(layer[0])], len(shown) - 1
    figure = Figure((max(2.2 * side, 6), max(2 * side, 4)), layout="constrained")
    grid = figure.add_gridspec(side, side)
    for row, column in np.transpose(np.tril_indices(side)).tolist():
        axes, pair = figure.add_subplot(grid[row, column]), (shown[column], shown[row + 1])
        for points, colour, size, label in layers:
            axes.scatter(points[:, pair[0]], points[:, pair[1]], size, colour, lw=0, label=label)
        x, y = (space.names[position] for position in pair)
        scales = ["log" if is_log(space.parameters[name]) else "linear" for name in (x, y)]
        axes.set(xlabel=_plain(x), ylabel=_plain(y), xscale=scales[0], yscale=scales[1])
        axes.tick_params(labelsize=8)
        axes.label_outer()
        tidy(axes)
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="outside upper right",
        frameon=False,
        markerscale=2.5,
        ncols=3,
    )
    return figure


def reliability_figure(validation: Validation) -> Figure:
    """Claims against outcomes, and the error along the curve, on held-out runs."""
    if validation.along is None:
        figure = Figure((4.4, 4), layout="constrained")
        axes = figure.subplots()
    else:
        figure = Figure((9, 4), layout="constrained")
        axes, beside = figure.subplots(1, 2)
        x, tolerance = validation.along
        beside.plot(x, tolerance * (100 if validation.relative else 1), color=BLUE, lw=1.2)
        label = f"error that {PROMISE:.0%} of runs stay within{', %' * validation.relative}"
        beside.set(xlabel="x", ylabel=label, ylim=(0, None))
        tidy(beside)
    claimed, actual, count = validation.reliability.T
    axes.plot([0, 1], [0, 1], color=GREY, lw=1)
    axes.plot(claimed, actual, color=BLUE, lw=1)
    axes.scatter(claimed, actual, 20 + 300 * count / count.sum(), BLUE, zorder=3)
    axes.set(xlabel="claimed probability", ylabel="share that met the band", aspect="equal")
    tidy(axes)
    return figure


def _bundle(axes: Axes, grid: np.ndarray, curves: np.ndarray, colour: str, label: str) -> None:
    if not len(curves := curves[:MOST_CURVES]):
        return
    lines = np.stack(np.broadcast_arrays(grid, curves), axis=-1)
    alpha = float(np.clip(3 / len(curves) ** 0.5, 0.15, 1))
    axes.add_collection(LineCollection(list(lines), color=colour, lw=0.8, alpha=alpha))
    axes.plot([], [], color=colour, label=label)


def _varied(result: Result) -> list[int]:
    return [
        i for i, kind in enumerate(result.model.space.parameters.values()) if not is_fixed(kind)
    ]


def _shares(result: Result, vectors: np.ndarray) -> np.ndarray:
    """0 at the low end of each parameter's range in the model's space, and 1 at the high end."""
    columns = []
    for kind, values in zip(result.model.space.parameters.values(), vectors.T, strict=True):
        scale = Real(0, len(kind.labels) - 1) if isinstance(kind, Categorical) else kind
        columns.append(scale.share(values))
    return np.stack(columns, axis=1)


def _plain(name: str) -> str:
    """A user's name, kept from matplotlib's reading of `$...$` as mathematics."""
    return (name if len(name) <= 28 else f"{name[:27]}…").replace("$", r"\$")


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
