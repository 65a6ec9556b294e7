"""Plots of microstructures, and the page that `guidejax thermal generate` writes."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from matplotlib.ticker import PercentFormatter
from scipy.spatial import ConvexHull

from guidejax.errors import InputError
from guidejax.report.figure import Figure
from guidejax.report.page import embed, render
from guidejax.report.style import BLUE, ORANGE
from guidejax.report.volumes import PORE_AND_SOLID, fullest_slice, slices_figure, volumes_figure
from guidejax.storage.earlier import IMAGE_TABLE
from guidejax.thermal.fem import DIRECTIONS
from guidejax.thermal.folders import file_names
from guidejax.thermal.generation import Generated
from guidejax.thermal.maxwell import OPEN_RANGE, filled
from guidejax.thermal.measurement import flux
from guidejax.thermal.pores import ANGLE_TOLERANCE
from guidejax.thermal.request import spell_conductivity

# A page shows no more than these, so that it stays small.
MOST_ROWS = 48
MOST_PICTURED = {2: 48, 3: 4}  # By dimensions.
# The flux's colour scale ends here, since a few pixels in narrow walls would darken all the rest.
BRIGHTEST_PERCENTILE = 99.5
X, Y, Z = range(3)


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
        pictured=min(len(table), MOST_PICTURED[request.dimensions]),
        angle_tolerance=ANGLE_TOLERANCE,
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
    dimensions = result.request.dimensions
    shown = result.images[: MOST_PICTURED[dimensions]]
    captions = [
        f"{number}:  " + ", ".join(f"{value:.3f}" for value in values)
        for number, values in enumerate(result.conductivity[: len(shown)], 1)
    ]
    return (contact_sheet if dimensions == 2 else volumes_figure)(shown, captions)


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
    brightest = np.percentile(np.nan_to_num(sizes), BRIGHTEST_PERCENTILE)
    figure = Figure((9.5, 4.3 if image.ndim == 2 else 3.1), layout="constrained")
    panels, unit = figure.subplots(1, image.ndim), "pixels" if image.ndim == 2 else "voxels"
    for direction, axes in enumerate(panels):
        # x runs to the right in every panel. y runs down, or z where the flow is along it.
        down, hidden = (Z, Y) if direction == Z else (Y, Z)
        cut = () if image.ndim == 2 else fullest_slice(image, normal=hidden)
        picture = axes.imshow(sizes[direction][cut], cmap="inferno", vmin=0, vmax=brightest)
        _draw_streamlines(axes, fluxes[direction][cut][..., [X, down]], conducts[cut])
        if pore_conductivity > 0 and not image[cut].all():
            axes.contour(image[cut], [0.5], colors="#7fd4ff", linewidths=0.7)
        way = "left to right" if direction == X else "top to bottom"
        axes.set_title(f"Heat flows {way} ({DIRECTIONS[direction]})", fontsize=10)
        height, width = image[cut].shape
        axes.set(xlabel=f"x ({unit})", ylabel=f"{'xyz'[down]} ({unit})", facecolor="#c9d1db")
        axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    figure.colorbar(picture, ax=panels, label="Heat flux / that in solid alone", extend="max")
    return figure


def _draw_streamlines(
    axes: Axes,
    vectors: Float[np.ndarray, "rows columns 2"],
    conducts: Bool[np.ndarray, "rows columns"],
) -> None:
    rows, columns = (np.arange(side) for side in conducts.shape)
    right, down = (np.ma.array(part, mask=~conducts) for part in np.moveaxis(vectors, -1, 0))
    axes.streamplot(
        columns, rows, right, down, color="#ffffff99", linewidth=0.6, density=0.8, arrowsize=0.7
    )


def _accuracy_figure(result: Generated) -> Figure:
    """The request within the model's reach, and each image's error in each direction."""
    dimensions = result.request.dimensions
    figure = Figure((9.5, 3.6 if dimensions == 2 else 3.1), layout="constrained")
    *planes, errors = figure.subplots(1, dimensions)
    for other, axes in enumerate(planes, Y):
        _draw_reach(axes, result, [X, other])
    figure.legend(
        *planes[0].get_legend_handles_labels(), loc="outside lower left", ncols=3, frameon=False
    )
    _draw_errors(errors, result)
    return figure


def _draw_errors(axes: Axes, result: Generated) -> None:
    dimensions = result.request.dimensions
    for direction, relative in enumerate((result.conductivity / result.target - 1).T):
        spread = np.linspace(-0.25, 0.25, len(relative) + 2)[1:-1]
        axes.plot(direction + spread, relative, "o", color=BLUE, ms=4)
    axes.axhline(0, color=ORANGE, lw=1)
    for limit in (-result.tolerance, result.tolerance) if result.tolerance else ():
        axes.axhline(limit, color=ORANGE, ls="--", lw=1)
    axes.set_xticks(range(dimensions), DIRECTIONS[:dimensions])
    axes.set(xlim=(-0.5, dimensions - 0.5), title="Error", ylabel="Above or below the request")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_reach(axes: Axes, result: Generated, directions: list[int]) -> None:
    outline = _reach_outline(result, directions)
    axes.add_patch(Polygon(outline, color=BLUE, alpha=0.15, label="What the model can make"))
    axes.plot(*result.conductivity[:, directions].T, "o", color=BLUE, ms=4, label="Made")
    axes.plot(*np.take(result.target, directions), "+", color=ORANGE, ms=14, mew=2, label="Asked")
    across, up = (f"{DIRECTIONS[direction]} / k of solid" for direction in directions)
    axes.set(xlabel=across, ylabel=up)
    axes.set_box_aspect(1)


def _reach_outline(result: Generated, directions: list[int]) -> Float[np.ndarray, "corners 2"]:
    """The model's reach with the request's second phase, seen in the plane of two directions."""
    # Maxwell's formula bends the edges, so places between every two corners are carried over too.
    corners, shares = result.model.reach.corners, np.linspace(0, 1, 8)[:, None, None, None]
    empty = np.reshape(shares * corners[:, None] + (1 - shares) * corners, (-1, corners.shape[1]))
    values = filled(empty.clip(*OPEN_RANGE), result.request.pore_conductivity)[:, directions]
    return values[ConvexHull(values, qhull_options="QJ").vertices]
