"""Plots of a thermal generator's training: what its data covers, and how its error falls."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.colors import LogNorm
from matplotlib.ticker import PercentFormatter

from guidejax.report.figure import Figure
from guidejax.report.style import BLUE, GREEN, ORANGE
from guidejax.thermal.data import BIN_WIDTH, inverse_bin_weights, turned_conductivity
from guidejax.thermal.fem import DIRECTIONS
from guidejax.thermal.model import ThermalModel

Conductivities = Float[np.ndarray, "n 2"]

SHARE_RANGE = 5e-5, 5e-2  # The colour scale, which all the panels have in common.


class _Stage(NamedTuple):
    title: str
    conductivity: Conductivities
    weights: Float[np.ndarray, " n"] | None = None


def coverage_figure(placements: Mapping[str, Conductivities]) -> Figure:
    """How training draws cover the plane of kx and ky, as each remedy is added (Figs. 1 to 5)."""
    stages = _stages(placements)
    figure = Figure((2.6 * len(stages) + 0.8, 3.3), layout="constrained")
    panels = figure.subplots(1, len(stages), sharey=True)
    edges = np.arange(round(1 / BIN_WIDTH[2]) + 1) * BIN_WIDTH[2]
    for axes, (title, conductivity, weights) in zip(panels, stages, strict=True):
        kx, ky = conductivity.T
        counts = np.histogram2d(ky, kx, edges, weights=weights)[0]
        share = np.ma.masked_equal(counts, 0) / counts.sum()
        picture = axes.imshow(share, norm=LogNorm(*SHARE_RANGE), origin="lower", extent=(0, 1) * 2)
        axes.set_title(f"{title}\n{np.mean(counts > 0):.0%} of bins", fontsize=10)
        axes.set(xlabel="kx / k of solid", xticks=[0.2, 0.4, 0.6, 0.8])
    panels[0].set_ylabel("ky / k of solid")
    figure.colorbar(picture, ax=panels, label="Share of draws")
    return figure


def history_figure(models: Mapping[str, ThermalModel]) -> Figure:
    """The FEM error during training (Fig. 13)."""
    figure = Figure((2.6 * len(models) + 0.5, 2.6), layout="constrained")
    panels = figure.subplots(1, len(models), sharey=True, squeeze=False)[0]
    for axes, (title, model) in zip(panels, models.items(), strict=True):
        names = DIRECTIONS[: model.dimensions]
        for name, colour in zip(names, (BLUE, ORANGE, GREEN), strict=False):
            axes.plot(model.history["step"], model.history[f"{name}_error"], c=colour, label=name)
        axes.set(title=title, xlabel="Step")
    panels[0].set(ylabel="Mean FEM error", ylim=(0, None))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, 0))
    panels[-1].legend(frameon=False)
    return figure


def _stages(placements: Mapping[str, Conductivities]) -> list[_Stage]:
    """The first placement alone, then with each remedy on top of those before it."""
    (first, plain), *others = placements.items()
    stages = [
        _Stage(f"{first.capitalize()} placement", plain),
        _Stage("+ rotation", turned_conductivity(plain)),
        *(_Stage(f"+ {name} placement", turned_conductivity(values)) for name, values in others),
    ]
    last = stages[-1].conductivity
    return [*stages, _Stage("+ inverse-bin sampling", last, inverse_bin_weights(last))]
