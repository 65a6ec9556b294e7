"""A panel for each response: what was asked of it, and what the designs give."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from guidejax.inverse.result import Result
from guidejax.problem.checklist import Banded, Checklist
from guidejax.problem.responses import Response
from guidejax.report.figure import Figure
from guidejax.report.style import BAND, BLUE, EDGE, GREEN, INK, ORANGE, plain, tidy

MOST_CURVES = 200
MOST_PANELS = 12


class Layer(NamedTuple):
    """Runs that are drawn alike."""

    values: Float[np.ndarray, "n size"]
    colour: str
    label: str


def curves_figure(
    result: Result,
    simulated: Float[np.ndarray, "runs size"] | None = None,
    labels: tuple[str, str] | None = None,
) -> Figure:
    """`simulated` has a row for each design at each of the conditions."""
    checklist, layers = result.checklist, _layers(result, simulated)
    slices, needed = checklist.layout.slices, checklist.needed
    # Those that the spec speaks of come first.
    shown = sorted(checklist.layout, key=lambda each: not needed[slices[each.name]].any())
    shown = shown[:MOST_PANELS]
    columns, rows = min(len(shown), 2), -(-len(shown) // 2)
    figure = Figure((9, 4.4 if len(shown) == 1 else 0.4 + 3.1 * rows), layout="constrained")
    for at, response in enumerate(shown):
        axes = figure.add_subplot(rows, columns, at + 1)
        own = [layer._replace(values=layer.values[:, slices[response.name]]) for layer in layers]
        knee = result.model.responses[checklist.layout.names.index(response.name)].knee
        if knee is not None:
            axes.set_yscale("asinh", linear_width=knee)
        (_curves if response.is_curve else _numbers)(axes, response, own, checklist)
        x_title, y_title = labels or response.axes
        x_title = x_title or ("x" if response.is_curve else "design")
        y_title = y_title or (response.name if checklist.layout.named else "response")
        axes.set(xlabel=plain(x_title, 60), ylabel=plain(y_title, 40))
        tidy(axes)
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside upper center", frameon=False, ncols=5)
    return figure


def meets(result: Result, simulated: Float[np.ndarray, "runs size"]) -> Bool[np.ndarray, "n c"]:
    """Whether each design's run meets the spec, at each of the conditions."""
    runs = result.checklist.runs(result.designs)
    margins = result.checklist.margins(runs.reshape(-1, runs.shape[-1]), simulated)
    return np.reshape((margins >= 0).all(1), runs.shape[:2])


def _layers(result: Result, simulated: Float[np.ndarray, "runs size"] | None) -> list[Layer]:
    model, designs = result.model, result.designs if result.found else result.closest
    label = "predicted" if result.found else "closest design, predicted"
    layers = [Layer(model.predicted_values(result.spec.runs(designs[:MOST_CURVES])), BLUE, label)]
    if simulated is not None and len(simulated):
        met = meets(result, simulated).reshape(-1, 1)
        layers.append(Layer(np.where(met, simulated, np.nan), GREEN, "simulated, passes"))
        layers.append(Layer(np.where(met, np.nan, simulated), ORANGE, "simulated, fails"))
    if model.runs is not None and result.checklist.requirements:
        margins = result.checklist.margins(
            model.space.vectors(model.runs.designs), model.runs.values
        )
        margins = np.ma.masked_invalid(margins)
        worst = (margins / (margins.std(0) + 1e-300)).filled(-np.inf).min(1)
        label = "safest training run" if worst.max() >= 0 else "closest training run"
        layers.append(Layer(model.runs.values[[worst.argmax()]], INK, label))
    return layers


def _curves(axes: Axes, response: Response, layers: list[Layer], checklist: Checklist) -> None:
    grid = response.places
    for curves, colour, label in layers:
        if not len(curves := curves[np.isfinite(curves).all(1)][:MOST_CURVES]):
            continue
        lines, style = (
            np.stack(np.broadcast_arrays(grid, curves), -1),
            "--" if colour == INK else "-",
        )
        alpha = float(np.clip(3 / len(curves) ** 0.5, 0.15, 1))
        axes.add_collection(
            LineCollection(list(lines), color=colour, lw=0.9, alpha=alpha, ls=style)
        )
        axes.plot([], [], style, color=colour, label=label)
    for start, stop, bound, is_ceiling in _stated_limits(checklist, response):
        ends = [grid[0] if start is None else start, grid[-1] if stop is None else stop]
        marker = "v" if is_ceiling else "^"
        axes.plot(ends, [bound] * 2, color=EDGE, lw=2, marker=marker, ms=5, label="limit")
    for entry in checklist.requirements:
        if isinstance(entry, Banded) and entry.response == response.name:
            _band(axes, grid, entry)
    axes.autoscale_view()


def _band(axes: Axes, grid: Float[np.ndarray, " k"], entry: Banded) -> None:
    band, between = entry.limits
    places, count = between.extend(grid), len(grid)
    for edge in np.where(np.isfinite(band), band, np.nan):
        axes.plot(grid, edge[:count], color=EDGE, lw=0.8)
        # What is asked between two points is marked where it was stated.
        axes.plot(places[count:], edge[count:], "_", color=EDGE)
    axes.autoscale_view()
    bottom, top = axes.get_ylim()
    lower, upper = np.clip(band, bottom, top)[:, :count]
    axes.fill_between(
        grid, lower, upper, band.binding[:count], color=BAND, lw=0, zorder=0, label="band"
    )
    axes.set_ylim(bottom, top)


def _numbers(axes: Axes, response: Response, layers: list[Layer], checklist: Checklist) -> None:
    for values, colour, label in layers:
        if colour == INK:
            axes.axhline(values[0, 0], color=INK, lw=0.9, ls="--", label=label)
        elif np.isfinite(values).any():
            designs = 1 + np.arange(len(values)) // len(checklist.spec.combinations)
            axes.plot(designs, values[:, 0], "o", color=colour, ms=4, label=label)
    for *_, bound, _ in _stated_limits(checklist, response):
        axes.axhline(bound, color=EDGE, lw=2, label="limit")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]


def _stated_limits(
    checklist: Checklist, response: Response
) -> list[tuple[float | None, float | None, float, bool]]:
    """The requirements that are a plain floor or ceiling: from, to, the bound, and which."""
    return [
        (*stretch[1:], comparison.bound, comparison.looser > 0)
        for entry in checklist.requirements
        for comparison in ([] if isinstance(entry, Banded) else entry.comparisons)
        if (stretch := comparison.stretch) and stretch[0] == response.name
    ]
