"""The crack pattern of a simulated nacre specimen."""

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap

from guidejax.errors import InputError, require_count
from guidejax.nacre.simulation import Analysis

GRAIN_COLOUR, CRACK_COLOUR = "#f7f5f0", "#c1272d"
DAMAGE_COLOURS = LinearSegmentedColormap.from_list("damage", ["#d9d5cb", "#9dbbd6", "#2a5783"])


def draw_cracks(axes: Axes, analysis: Analysis, row: int = 0) -> LineCollection:
    """Draw one run's grains, its interfaces shaded by damage, and its cracks in red.

    Returns:
        The shaded interfaces, for `figure.colorbar`.
    """
    require_count("row", row, 0, len(analysis.curves) - 1)
    if not analysis.converged[row]:
        raise InputError(f"Run {row} did not converge, so it has no crack pattern.")
    specimen = analysis.specimen
    outlines = [specimen.vertices[grain] for grain in specimen.grains]
    segments = list(specimen.vertices[specimen.interfaces])
    cracks = [s for s, cracked in zip(segments, analysis.cracked[row], strict=True) if cracked]

    shaded = LineCollection(
        segments, array=analysis.damage[row], cmap=DAMAGE_COLOURS, clim=(0, 1), lw=1
    )
    axes.add_collection(PolyCollection(outlines, fc=GRAIN_COLOUR, ec="none"))
    axes.add_collection(shaded)
    axes.add_collection(LineCollection(cracks, color=CRACK_COLOUR, lw=3, capstyle="round"))
    (left, bottom), (right, top) = specimen.origin, specimen.origin + specimen.size
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", xticks=[], yticks=[])
    return shaded
