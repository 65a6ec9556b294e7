"""Plots of microstructures, and the page that `guidejax thermal generate` writes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.patches import Polygon, Rectangle
from matplotlib.ticker import PercentFormatter

from guidejax.errors import InputError
from guidejax.report.figure import Figure
from guidejax.report.page import embed, render
from guidejax.storage.earlier import IMAGE_TABLE
from guidejax.thermal.data import BIN_WIDTH, inverse_bin_weights
from guidejax.thermal.folders import image_names
from guidejax.thermal.generation import Generated
from guidejax.thermal.measurement import flux
from guidejax.thermal.model import ThermalModel

MOST_SHOWN = 48
_BLUE, _ORANGE = "#1f5fa8", "#c2610c"
_PORE_AND_SOLID = ListedColormap(["#1c2430", "#e9edf2"])


def thermal_report(result: Generated, model: ThermalModel) -> str:
    """A self-contained HTML page on some generated images."""
    table = result.to_pandas().assign(file=image_names(len(result.images)))
    shown = table.head(MOST_SHOWN)
    best = int(np.argsort(result.error)[0])
    return render(
        "thermal.html",
        result=result,
        table=table,
        rows=shown.astype(object).where(shown.notna(), None).to_dict("records"),
        table_file=IMAGE_TABLE,
        best=best + 1,
        sheet=embed(images_figure(result)),
        flux=embed(flux_figure(result.images[best])),
        accuracy=embed(_accuracy_figure(result, model)),
    )


def images_figure(result: Generated) -> Figure:
    if not result.found:
        raise InputError(f"There are no images to plot. {result.message}")
    pairs = result.conductivity[:MOST_SHOWN]
    captions = [f"{i + 1}:  {x:.3f}, {y:.3f}" for i, (x, y) in enumerate(pairs)]
    return contact_sheet(result.images[:MOST_SHOWN], captions)


def contact_sheet(
    images: Bool[np.ndarray, "n 128 128"], captions: Sequence[str], columns: int = 8
) -> Figure:
    """Images in a grid, with pores dark."""
    rows = -(-len(images) // columns)
    figure = Figure((1.3 * min(columns, len(images)), 1.48 * rows), layout="constrained")
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        axes = figure.add_subplot(rows, min(columns, len(images)), index + 1)
        axes.imshow(image, cmap=_PORE_AND_SOLID, vmin=0, vmax=1)
        axes.set_title(caption, fontsize=8, pad=3)
        axes.set_axis_off()
    return figure


def flux_figure(image: Bool[np.ndarray, "rows columns"]) -> Figure:
    """The size of the heat flux, and its streamlines, for flow along x and along y."""
    fluxes = flux(image)
    sizes = np.where(image, np.linalg.norm(fluxes, axis=-1), np.nan)
    top = np.percentile(np.nan_to_num(sizes), 99.5)
    figure = Figure((9.5, 4.3), layout="constrained")
    panels = figure.subplots(1, 2)
    y, x = (np.arange(side) for side in image.shape)
    titles = "Heat flows left to right (kx)", "Heat flows top to bottom (ky)"
    for axes, vectors, size, title in zip(panels, fluxes, sizes, titles, strict=True):
        picture = axes.imshow(size, cmap="inferno", vmin=0, vmax=top)
        u, v = (np.ma.masked_array(vectors[..., part], ~image) for part in (0, 1))
        axes.streamplot(x, y, u, v, color="#ffffff99", linewidth=0.6, density=0.8, arrowsize=0.7)
        axes.set(title=title, xticks=[], yticks=[], facecolor="#c9d1db")
        axes.set(xlim=(-0.5, x[-1] + 0.5), ylim=(y[-1] + 0.5, -0.5))
    figure.colorbar(picture, ax=panels, label="Flux, relative to solid without pores", extend="max")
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
    edges = np.linspace(0.4, 1, round(0.6 / BIN_WIDTH) + 1)
    for axes, (title, (pairs, weights)) in zip(panels, stages.items(), strict=True):
        counts = np.histogram2d(pairs[:, 1], pairs[:, 0], edges, weights=weights)[0]
        share = np.ma.masked_equal(counts / max(counts.sum(), 1e-9), 0)
        picture = axes.imshow(share, norm=LogNorm(5e-5, 5e-2), origin="lower", extent=(0.4, 1) * 2)
        axes.set_title(f"{title}\n{np.mean(counts > 0):.0%} of bins", fontsize=10)
        axes.set_xlabel("kx")
    panels[0].set_ylabel("ky")
    figure.colorbar(picture, ax=panels, label="Share of draws")
    return figure


def history_figure(models: Mapping[str, ThermalModel]) -> Figure:
    """The FEM error during training (Fig. 13)."""
    figure = Figure((2.6 * len(models) + 0.5, 2.6), layout="constrained")
    panels = figure.subplots(1, len(models), sharey=True, squeeze=False)[0]
    for axes, (title, model) in zip(panels, models.items(), strict=True):
        for name, colour in ("kx", _BLUE), ("ky", _ORANGE):
            axes.plot(model.history["step"], model.history[f"{name}_error"], c=colour, label=name)
        axes.set(title=title, xlabel="Step")
    panels[0].set(ylabel="Mean FEM error", ylim=(0, None))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, 0))
    panels[0].legend(frameon=False)
    return figure


def _accuracy_figure(result: Generated, model: ThermalModel) -> Figure:
    figure = Figure((9.5, 3.8), layout="constrained")
    whole, close = figure.subplots(1, 2)
    whole.add_patch(Polygon(model.reach.corners, color=_BLUE, alpha=0.15, label="Within reach"))
    _mark(whole, result)
    whole.set_title("What the model can reach")
    whole.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    if result.tolerance is not None:
        width, height = 2 * result.tolerance * np.array(result.target)
        corner = result.target[0] - width / 2, result.target[1] - height / 2
        close.add_patch(Rectangle(corner, width, height, fill=False, ec=_ORANGE, ls="--"))
    _mark(close, result)
    close.set_title("Close up" + (", with the tolerance" if result.tolerance else ""))
    close.locator_params(nbins=5)
    return figure


def _mark(axes: Axes, result: Generated) -> None:
    axes.plot(*result.conductivity.T, "o", color=_BLUE, ms=4, label="Images")
    axes.plot(*result.target, "+", color=_ORANGE, ms=14, mew=2, label="Target")
    axes.set(xlabel="kx", ylabel="ky")
    axes.set_box_aspect(1)
