"""Checks of the images and the numbers that users give."""

from math import prod
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike

from guidejax.errors import InputError, require_count

MAX_SIDE = 4_096
MAX_VOXELS = 512**3


def as_images(images: ArrayLike, dimensions: int = 2) -> np.ndarray:
    """A user's images or volumes as an array, or an error that says what is wrong with them."""
    try:
        solid = np.asarray(images)
    except ValueError as error:
        raise InputError("The images differ in size. Pass them one size at a time.") from error
    if solid.dtype.kind not in "buif":
        raise InputError(
            "Images must be arrays of booleans or numbers. To open a file, use thermal.read_image "
            "or thermal.read_volume."
        )
    require_shape(solid.shape, dimensions)
    if solid.dtype != bool and not np.all((solid >= 0) & (solid <= 1)):
        raise InputError(
            f"Pixels must lie between 0 (pore) and 1 (solid), but run from {solid.min()} to "
            f"{solid.max()}. Say which are solid, as in `image == 255`."
        )
    return solid


def require_shape(shape: tuple[int, ...], dimensions: int) -> None:
    """Refuse a shape whose last axes are not an image or a volume that the solver takes."""
    require_dimensions(dimensions)
    sides = shape[-dimensions:]
    if len(sides) == dimensions and 1 <= prod(sides) <= MAX_VOXELS and max(sides) <= MAX_SIDE:
        return
    if dimensions == 2:
        raise InputError(
            f"Images must have the shape (..., rows, columns), with 1 to {MAX_SIDE:,} pixels a "
            f"side, not {shape}."
        )
    raise InputError(
        f"Volumes must have the shape (..., z, y, x), with 1 to {MAX_SIDE:,} voxels a side and "
        f"at most 512³ in all, not {shape}."
    )


def require_dimensions(dimensions: Any) -> None:
    """Refuse anything but 2, for images, or 3, for volumes."""
    require_count("dimensions", dimensions, least=2, most=3)


def require_between(name: str, value: Any, least: float, most: float) -> None:
    """Refuse anything but one number from `least` to `most`."""
    is_scalar_array = isinstance(value, Array | np.ndarray) and value.ndim == 0
    if not ((isinstance(value, Real) or is_scalar_array) and least <= value <= most):
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")
