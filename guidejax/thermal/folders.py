"""Files of images and volumes: measuring them, reading them for training, and writing results."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations_with_replacement, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile
from jaxtyping import Bool
from PIL import Image

from guidejax.errors import InputError
from guidejax.readers.images import Solid, read_volumes
from guidejax.readers.images import read_image as read_image
from guidejax.readers.images import read_images as read_images
from guidejax.readers.images import read_volume as read_volume
from guidejax.runtime.progress import progress
from guidejax.storage.earlier import IMAGE_TABLE
from guidejax.storage.files import FilePath
from guidejax.storage.tables import write_table
from guidejax.thermal.checks import require_dimensions, require_shape
from guidejax.thermal.data import MAX_IMAGES, TILE_SIDE, Microstructures, tiles
from guidejax.thermal.fem import DIRECTIONS
from guidejax.thermal.measurement import measure
from guidejax.thermal.pores import morphology
from guidejax.thermal.surfaces import write_stl
from guidejax.thermal.tensors import principal_axes

MEASURED_AT_ONCE = {2: 64, 3: 1}  # By dimensions. A batch fills the cores.


def measure_files(
    sources: FilePath | Iterable[FilePath],
    solid: Solid = None,
    pore_conductivity: float = 0.0,
    *,
    dimensions: int = 2,
    tensor: bool = False,
    **stopping: Any,
) -> pd.DataFrame:
    """One row an image or volume: its size, conductivities, the solver's status and `morphology`.

    Args:
        tensor: Take each as a periodic cell. In place of kx and ky, the columns are then the
            tensor's entries (kxx, kxy, …), its principal values (k1, …) and their axes (k1_x, …).
        stopping: The `tolerance` and `max_iterations` of `conductivity`.
    """
    require_dimensions(dimensions)
    images = (read_images if dimensions == 2 else read_volumes)(sources, solid)
    for name, image in images.items():
        try:
            require_shape(image.shape, dimensions)
        except InputError as error:
            raise InputError(f"{name} is too large; crop it. {error}") from error
    tables = []
    with progress("Measuring", len(images)) as advance:
        for names in _batches_of_one_size(images, MEASURED_AT_ONCE[dimensions]):
            stack = np.stack([images[name] for name in names])
            result = measure(
                stack, pore_conductivity, dimensions=dimensions, tensor=tensor, **stopping
            )
            size = dict(zip(("width", "height", "depth"), stack.shape[:0:-1], strict=False))
            values = (_tensor_columns if tensor else _direction_columns)(result.conductivity)
            status = {"converged": result.converged.all(1), "iterations": result.iterations.max(1)}
            table = pd.DataFrame({"file": names} | size | values | status)
            tables.append(table.join(morphology(stack, dimensions=dimensions)))
            advance(len(names))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def _batches_of_one_size(images: Mapping[str, np.ndarray], most: int) -> Iterator[list[str]]:
    """The names in their order, in runs of images that have one shape."""
    for _, alike in groupby(images, lambda name: images[name].shape):
        while names := list(islice(alike, most)):
            yield names


def _direction_columns(values: np.ndarray) -> dict[str, Any]:
    return dict(zip(DIRECTIONS, values.T, strict=False))


def _tensor_columns(tensors: np.ndarray) -> dict[str, Any]:
    names, (values, axes) = list(enumerate("xyz"[: tensors.shape[1]])), principal_axes(tensors)
    pairs = combinations_with_replacement(names, 2)
    return (
        {f"k{row}{column}": tensors[:, i, j] for (i, row), (j, column) in pairs}
        | {f"k{i + 1}": values[:, i] for i, _ in names}
        | {f"k{i + 1}_{name}": axes[:, i, j] for i, _ in names for j, name in names}
    )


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
    side = min(TILE_SIDE, shortest) if tile is None else tile
    cut, count = [], 0
    for name, image in images.items():
        try:
            cut.append(tiles(image, side))
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        if (count := count + len(cut[-1])) > MAX_IMAGES[2]:
            raise InputError(f"{folder} gives more than {MAX_IMAGES[2]:,} tiles. Use larger ones.")
    return Microstructures.from_images(np.concatenate(cut))


def write_folder(folder: Path, images: Bool[np.ndarray, "n *sides"], table: pd.DataFrame) -> None:
    """Write each image, white for solid, and the table with each one's name in front.

    An image is a 1-bit PNG. A volume is a TIFF stack, and an STL of its solid.
    """
    names = file_names(images)
    for name, image in zip(names, images, strict=True):
        if image.ndim == 2:
            Image.fromarray(image).save(folder / name)
            continue
        grey = image * np.uint8(255)
        tifffile.imwrite(folder / name, grey, photometric="minisblack", compression="zlib")
        write_stl((folder / name).with_suffix(".stl"), image)
    write_table(pd.DataFrame({"file": names}).join(table), folder / IMAGE_TABLE)


def file_names(images: Bool[np.ndarray, "n *sides"]) -> list[str]:
    """The names that `write_folder` gives."""
    pattern = "image-{:06d}.png" if images.ndim == 3 else "volume-{:06d}.tif"
    return [pattern.format(number) for number in range(1, len(images) + 1)]
