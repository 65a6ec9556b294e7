"""Folders of images: measuring them, reading them for training, and writing results."""

from collections.abc import Iterable
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool
from PIL import Image

from guidejax.errors import InputError
from guidejax.readers.images import Solid
from guidejax.readers.images import read_image as read_image
from guidejax.readers.images import read_images as read_images
from guidejax.runtime.progress import progress
from guidejax.storage.earlier import IMAGE_TABLE
from guidejax.storage.files import FilePath
from guidejax.storage.tables import write_table
from guidejax.thermal.data import MAX_IMAGES, Microstructures, tiles
from guidejax.thermal.fields import SIZE
from guidejax.thermal.measurement import MAX_SIDE, measure
from guidejax.thermal.pores import morphology

_AT_ONCE = 64


def measure_files(
    sources: FilePath | Iterable[FilePath],
    solid: Solid = None,
    pore_conductivity: float = 0.0,
    **limits: Any,
) -> pd.DataFrame:
    """One row an image: its size, kx, ky, the solver's status and its `morphology`."""
    images = read_images(sources, solid)
    for name, image in images.items():
        if max(image.shape) > MAX_SIDE:
            raise InputError(f"{name} has a side of more than {MAX_SIDE:,} pixels. Crop it.")
    parts = []
    with progress("Measuring", len(images)) as advance:
        # Neighbours of one size make a batch, which fills the cores.
        for (height, width), alike in groupby(images, lambda name: images[name].shape):
            while names := list(islice(alike, _AT_ONCE)):
                stack = np.stack([images[name] for name in names])
                values, converged, iterations = measure(stack, pore_conductivity, **limits)
                size = {"file": names, "width": width, "height": height}
                found = {"kx": values[:, 0], "ky": values[:, 1], "converged": converged.all(1)}
                table = pd.DataFrame(size | found | {"iterations": iterations.max(1)})
                parts.append(table.join(morphology(stack)))
                advance(len(names))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def read_folder(
    folder: FilePath, solid: Solid = None, *, tile: int | None = None
) -> Microstructures:
    """Read a folder's images (or one file's), cut them into tiles and measure those.

    Args:
        solid: As in `read_image`.
        tile: The side of a tile in pixels: by default 128, or the shortest side if that is less.
    """
    images = read_images(folder, solid)
    shortest = min(min(image.shape) for image in images.values())
    side = min(SIZE, shortest) if tile is None else tile
    cut, count = [], 0
    for name, image in images.items():
        try:
            cut.append(tiles(image, side))
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        if (count := count + len(cut[-1])) > MAX_IMAGES:
            raise InputError(f"{folder} gives more than {MAX_IMAGES:,} tiles. Use larger ones.")
    return Microstructures.from_images(np.concatenate(cut))


def write_folder(
    folder: Path, images: Bool[np.ndarray, "n rows columns"], table: pd.DataFrame
) -> None:
    """Write 1-bit PNGs, white for solid, and the table with each one's name in front."""
    names = image_names(len(images))
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image).save(folder / name)
    write_table(pd.DataFrame({"file": names}).join(table), folder / IMAGE_TABLE)


def image_names(count: int) -> list[str]:
    """The names that `write_folder` gives."""
    return [f"image-{number:06d}.png" for number in range(1, count + 1)]
