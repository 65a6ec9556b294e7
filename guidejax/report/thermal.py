"""Plots of microstructures, and the page that `guidejax thermal generate` writes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.patches import Polygon
from matplotlib.ticker import PercentFormatter
from scipy.spatial import ConvexHull

from guidejax.errors import InputError
from guidejax.report.figure import Figure
from guidejax.report.page import embed, render
from guidejax.report.volumes import PORE_AND_SOLID, fullest_slice, slices_figure, volumes_figure
from guidejax.storage.earlier import IMAGE_TABLE
from guidejax.thermal.data import BIN_WIDTH, inverse_bin_weights
from guidejax.thermal.folders import file_names
from guidejax.thermal.generation import Generated
from guidejax.thermal.maxwell import filled
from guidejax.thermal.measurement import DIRECTIONS, flux
from guidejax.thermal.model import ThermalModel
from guidejax.thermal.reach import OPEN_RANGE
from guidejax.thermal.request import spell_conductivity

MOST_ROWS = 48
MOST_IMAGES, MOST_VOLUMES = 48, 4
_BLUE, _ORANGE, _GREEN = "#1f5fa8", "#c2610c", "#2e7d4f"


def thermal_report(result: Generated) -> str:
    """A self-contained HTML page on some generated images or volumes."""
    table = result.to_pandas().assign(file=file_names(result.images))
    shown, request = table.head(MOST_ROWS), result.request
    best, is_volume = int(np.argsort(result.error)[0]), request.dimensions == 3
    return render(
        "thermal.html",
        result=result,
        conductivities=spell_conductivity(result.target),
        directions=DIRECTIONS[: request.dimensions],
        is_volume=is_volume,
        table=table,
        rows=shown.astype(object).where(shown.notna(), None).to_dict("records"),
        pictured=min(len(table), MOST_VOLUMES if is_volume else MOST_IMAGES),
        table_file=IMAGE_TABLE,
        best=best + 1,
        sheet=embed(images_figure(result)),
        slices=embed(slices_figure(result.images[best])) if is_volume else None,
        flux=embed(flux_figure(result.images[best], request.pore_conductivity)),
        accuracy=embed(_accuracy_figure(result)),
    )


def images_figure(result: Generated) -> Figure:
    """The first images or volumes, each under its number and conductivities."""
    if not result.found:
        raise InputError(f"There are no images to plot. {result.message}")
    is_volume = result.request.dimensions == 3
    shown = result.images[: MOST_VOLUMES if is_volume else MOST_IMAGES]
    captions = [
        f"{number}:  " + ", ".join(f"{value:.3f}" for value in values)
        for number, values in enumerate(result.conductivity[: len(shown)], 1)
    ]
    return (volumes_figure if is_volume else contact_sheet)(shown, captions)


def contact_sheet(
    images: Bool[np.ndarray, "n 128 128"], captions: Sequence[str], columns: int = 8
) -> Figure:
    """Images in a grid, with pores dark."""
    rows = -(-len(images) // columns)
    figure = Figure((1.3 * min(columns, len(images)), 1.48 * rows), layout="constrained")
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        axes = figure.add_subplot(rows, min(columns, len(images)), index + 1)
        axes.imshow(image, cmap=PORE_AND_SOLID, vmin=0, vmax=1)
        axes.set_title(caption, fontsize=8, pad=3)
        axes.set_axis_off()
    return figure


def flux_figure(image: Bool[np.ndarray, "*sides"], pore_conductivity: float = 0.0) -> Figure:
    """The size of the heat flux, and its streamlines, for flow along each axis.

    A volume is shown in the slice that holds the flow's axis and cuts the most pore.
    """
    fluxes = flux(image, pore_conductivity, dimensions=image.ndim)
    conducts = image | (pore_conductivity > 0)
    sizes = np.where(conducts, np.linalg.norm(fluxes, axis=-1), np.nan)
    top = np.percentile(np.nan_to_num(sizes), 99.5)
    figure = Figure((9.5, 4.3 if image.ndim == 2 else 3.1), layout="constrained")
    panels = figure.subplots(1, image.ndim)
    for direction, axes in enumerate(panels):
        # The directions that run to the right and down the panel.
        right, down = (0, 2 if direction == 2 else 1)
        cut = () if image.ndim == 2 else fullest_slice(image, normal=3 - right - down)
        picture = axes.imshow(sizes[direction][cut], cmap="inferno", vmin=0, vmax=top)
        y, x = (np.arange(side) for side in image[cut].shape)
        u, v = (
            np.ma.array(fluxes[direction][cut][..., p], mask=~conducts[cut]) for p in (right, down)
        )
        axes.streamplot(x, y, u, v, color="#ffffff99", linewidth=0.6, density=0.8, arrowsize=0.7)
        if pore_conductivity > 0 and not image[cut].all():
            axes.contour(image[cut], [0.5], colors="#7fd4ff", linewidths=0.7)
        way = "left to right" if direction == right else "top to bottom"
        axes.set_title(f"Heat flows {way} ({DIRECTIONS[direction]})", fontsize=10)
        axes.set(xticks=[], yticks=[], facecolor="#c9d1db", xlabel="x", ylabel="xyz"[down])
        axes.set(xlim=(-0.5, x[-1] + 0.5), ylim=(y[-1] + 0.5, -0.5))
    figure.colorbar(picture, ax=panels, label="Flux, relative to solid alone", extend="max")
    return figure


def coverage_figure(placements: Mapping[str, Float[np.ndarray, "n 2"]]) -> Figure:
    """How training draws cover the plane of kx and ky, as each remedy is added (Figs. 1 to 5)."""
    (name, first), *others = placements.items()
    stages: dict[str, Any] = {f"{name.capitalize()} placement": (first, None)}
    for title, pairs in [("+ rotation", first), *((f"+ {n} placement", p) for n, p in others)]:
        both = np.concatenate([pairs, pairs[:, ::-1]])
        stages[title] = both, None
    stages["+ inverse-bin sampling"] = both, inverse_bin_weights(both)

    figure = Figure((2.6 * len(stages) + 0.8, 3), layout="constrained")
    panels = figure.subplots(1, len(stages), sharey=True)
    edges = np.arange(round(1 / BIN_WIDTH[2]) + 1) * BIN_WIDTH[2]
    for axes, (title, (pairs, weights)) in zip(panels, stages.items(), strict=True):
        counts = np.histogram2d(pairs[:, 1], pairs[:, 0], edges, weights=weights)[0]
        share = np.ma.masked_equal(counts / max(counts.sum(), 1e-9), 0)
        picture = axes.imshow(share, norm=LogNorm(5e-5, 5e-2), origin="lower", extent=(0, 1) * 2)
        axes.set_title(f"{title}\n{np.mean(counts > 0):.0%} of bins", fontsize=10)
        axes.set(xlabel="kx", xticks=[0.2, 0.4, 0.6, 0.8])
    panels[0].set_ylabel("ky")
    figure.colorbar(picture, ax=panels, label="Share of draws")
    return figure


def history_figure(models: Mapping[str, ThermalModel]) -> Figure:
    """The FEM error during training (Fig. 13)."""
    figure = Figure((2.6 * len(models) + 0.5, 2.6), layout="constrained")
    panels = figure.subplots(1, len(models), sharey=True, squeeze=False)[0]
    for axes, (title, model) in zip(panels, models.items(), strict=True):
        for name, colour in zip(
            DIRECTIONS[: model.dimensions], (_BLUE, _ORANGE, _GREEN), strict=False
        ):
            axes.plot(model.history["step"], model.history[f"{name}_error"], c=colour, label=name)
        axes.set(title=title, xlabel="Step")
    panels[0].set(ylabel="Mean FEM error", ylim=(0, None))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, 0))
    panels[-1].legend(frameon=False)
    return figure


def _accuracy_figure(result: Generated) -> Figure:
    """The target within the model's reach, and each image's error in each direction."""
    dimensions = result.request.dimensions
    figure = Figure((9.5, 3.6 if dimensions == 2 else 3.1), layout="constrained")
    *planes, errors = figure.subplots(1, dimensions)
    for other, axes in enumerate(planes, 1):
        _draw_reach(axes, result, [0, other])
    figure.legend(
        *planes[0].get_legend_handles_labels(), loc="outside lower left", ncols=3, frameon=False
    )
    for direction, relative in enumerate((result.conductivity / result.target - 1).T):
        spread = np.linspace(-0.25, 0.25, len(relative) + 2)[1:-1]
        errors.plot(direction + spread, relative, "o", color=_BLUE, ms=4)
    errors.axhline(0, color=_ORANGE, lw=1)
    for limit in (-result.tolerance, result.tolerance) if result.tolerance else ():
        errors.axhline(limit, color=_ORANGE, ls="--", lw=1)
    errors.set_xticks(range(dimensions), DIRECTIONS[:dimensions])
    errors.set(
        xlim=(-0.5, dimensions - 0.5),
        title="Error" + ", and the tolerance" * bool(result.tolerance),
    )
    errors.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _draw_reach(axes: Axes, result: Generated, directions: list[int]) -> None:
    # Maxwell's formula bends the edges, so points between every two corners are carried over.
    corners, shares = result.model.reach.corners, np.linspace(0, 1, 8)[:, None, None, None]
    points = np.reshape(shares * corners[:, None] + (1 - shares) * corners, (-1, corners.shape[1]))
    points = filled(points.clip(*OPEN_RANGE), result.request.pore_conductivity)[:, directions]
    outline = points[ConvexHull(points, qhull_options="QJ").vertices]
    axes.add_patch(Polygon(outline, color=_BLUE, alpha=0.15, label="Within reach"))
    axes.plot(*result.conductivity[:, directions].T, "o", color=_BLUE, ms=4, label="Made")
    axes.plot(*np.take(result.target, directions), "+", color=_ORANGE, ms=14, mew=2, label="Target")
    axes.set(xlabel=DIRECTIONS[directions[0]], ylabel=DIRECTIONS[directions[1]])
    axes.set_title("What the model can reach")
    axes.set_box_aspect(1)
