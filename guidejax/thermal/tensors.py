"""The principal conductivities of a tensor, and their directions."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from guidejax.errors import InputError


class PrincipalAxes(NamedTuple):
    """The conductivities, highest first. `axes[..., i, :]` is the direction (x, y, z) of each."""

    conductivity: Float[np.ndarray, "*batch directions"]
    axes: Float[np.ndarray, "*batch directions directions"]


def principal_axes(tensors: ArrayLike) -> PrincipalAxes:
    """The eigenvalues and eigenvectors of what `tensor` gives. A tensor with NaN gives NaN."""
    matrices = np.asarray(tensors, float)
    if matrices.shape[-2:] not in ((2, 2), (3, 3)):
        raise InputError(f"A tensor has the shape (..., 2, 2) or (..., 3, 3): {matrices.shape}.")
    ascending, columns = np.linalg.eigh(np.nan_to_num(matrices))
    values = np.maximum(ascending[..., ::-1], 0)  # Rounding can take a 0 below it.
    axes = columns.mT[..., ::-1, :]
    # An axis has no sign of its own, so its largest component is made positive.
    axes = axes * np.sign(np.take_along_axis(axes, np.abs(axes).argmax(-1, keepdims=True), -1))
    is_known = np.isfinite(matrices).all((-2, -1))[..., None]
    return PrincipalAxes(
        np.where(is_known, values, np.nan), np.where(is_known[..., None], axes, np.nan)
    )
