"""Pictures of volumes: their pores in perspective, and slices through them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool
from matplotlib.colors import LightSource, ListedColormap
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from scipy import ndimage

from guidejax.report.figure import Figure
from guidejax.thermal.surfaces import pore_surfaces

PORE_AND_SOLID = ListedColormap(["#1c2430", "#e9edf2"])
SLICES = 6  # Along each axis.
# In voxels. It takes the steps off the surfaces, for the eye alone.
BLUR = 0.8

Volume = Bool[np.ndarray, "z y x"]


def volumes_figure(volumes: Bool[np.ndarray, "n z y x"], captions: Sequence[str]) -> Figure:
    """Each volume's pores, with the solid transparent."""
    figure = Figure((2.5 * len(volumes), 2.7), layout="constrained")
    for index, (volume, caption) in enumerate(zip(volumes, captions, strict=True)):
        axes: Any = figure.add_subplot(1, len(volumes), index + 1, projection="3d")
        # The triangles face the pores, and are turned over to be lit from outside.
        triangles = pore_surfaces(ndimage.gaussian_filter(volume.astype(np.float32), BLUR))[:, ::-1]
        if len(triangles):
            look = {"facecolors": "#5b9be0", "linewidths": 0, "antialiased": False}
            light = LightSource(azdeg=200, altdeg=45)
            axes.add_collection3d(
                Poly3DCollection(triangles, shade=True, lightsource=light, **look)
            )
        for name, side in zip("zyx", volume.shape, strict=True):
            axes.set(**{f"{name}lim": (0, side), f"{name}ticks": []})
            getattr(axes, f"set_{name}label")(name, labelpad=-13)
        axes.set_box_aspect(volume.shape[::-1])
        axes.set_title(caption, fontsize=9)
    return figure


def slices_figure(volume: Volume) -> Figure:
    """Evenly spaced slices across z, y and x, with pores dark."""
    figure = Figure((9.5, 5.2), layout="constrained")
    for axis, (name, row) in enumerate(zip("zyx", figure.subplots(3, SLICES), strict=True)):
        down, right = (other for other in "zyx" if other != name)
        places = np.linspace(0, volume.shape[axis], SLICES + 2)[1:-1].astype(int)
        for axes, place in zip(row, places, strict=True):
            axes.imshow(volume.take(place, axis), cmap=PORE_AND_SOLID, vmin=0, vmax=1)
            axes.set_title(f"{name} = {place}", fontsize=9, pad=3)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(f"{right} across, {down} down", fontsize=9)
    return figure


def fullest_slice(volume: Volume, normal: int) -> tuple[Any, ...]:
    """The index of the slice across x (0), y (1) or z (2) that cuts the most pore."""
    axis = 2 - normal
    solid = np.moveaxis(volume, axis, 0).sum((1, 2))
    return *(slice(None),) * axis, int(solid.argmin())
