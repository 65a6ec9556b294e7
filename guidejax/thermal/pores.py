"""Pores' count, ellipticity and orientation (the paper's Secs. 2.5 to 2.7), and their walls."""

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Bool, Float, Int
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import regionprops

from guidejax.errors import require_count
from guidejax.thermal.checks import as_images, require_between

MIN_AREA = 6  # Pixels. A smaller pore has no shape to speak of.
ANGLE_TOLERANCE = 15.0  # Degrees.
# A rounder pore has no orientation to speak of.
LEAST_ASPECT_RATIO = 1.5

_COUNT_COLUMNS = {"pores": int, "other_pores": int, "porosity": float}
_SHAPE_COLUMNS = {"ellipticity": float, "orientation": float, "orientation_consistency": float}

Image = Bool[np.ndarray, "*sides"]


def morphology(
    images: ArrayLike,
    *,
    dimensions: int = 2,
    min_area: int = MIN_AREA,
    angle_tolerance: float = ANGLE_TOLERANCE,
) -> pd.DataFrame:
    """Describe the pores of each image, one row an image. Volumes get the first three columns.

    Columns:
        pores: Those that are enclosed and have at least `min_area` pixels. Only they are measured.
        other_pores: Those that are smaller, or touch an edge.
        porosity: The share of all pixels that are not solid.
        ellipticity: The mean share of a pore that lies inside the ellipse of the same moments.
        orientation: The mean direction of the elongated pores (aspect ratio 1.5 or more), in
            degrees anticlockwise from the horizontal, as the image is displayed.
        orientation_consistency: The share of those within `angle_tolerance` degrees of the mean.
            NaN for fewer than two.
    """
    solid = as_images(images, dimensions) > 0.5
    require_count("min_area", min_area)
    require_between("angle_tolerance", angle_tolerance, 0, 90)
    rows = []
    for image in solid.reshape(-1, *solid.shape[-dimensions:]):
        labels, is_counted = _label(image, min_area)
        shapes = _shapes(labels, is_counted, angle_tolerance) if dimensions == 2 else ()
        rows.append((*_counts(is_counted), 1 - image.mean(), *shapes))
    columns = _COUNT_COLUMNS | _SHAPE_COLUMNS if dimensions == 2 else _COUNT_COLUMNS
    return pd.DataFrame(rows, columns=list(columns)).astype(columns)


def porosities(images: Bool[np.ndarray, "n *sides"]) -> Float[np.ndarray, " n"]:
    """The share of each image that is not solid."""
    return 1 - images.mean(tuple(range(1, images.ndim)))


def count_pores(solid: Image) -> tuple[int, int]:
    """The columns `pores` and `other_pores` of `morphology`, for one image or volume."""
    return _counts(_label(solid, MIN_AREA)[1])


def thinnest_wall(solid: Image) -> float:
    """The least distance between two pores, with pixels as squares. NaN for fewer than two."""
    labels, count = ndimage.label(~solid)
    if count < 2:
        return np.nan
    if ndimage.label(~solid, np.ones((3,) * solid.ndim))[1] < count:
        return 0.0  # Two pores share a corner.
    # Squares of a grid are nearest at their corners, so only corners on a surface are compared.
    padded = np.pad(labels, (0, 1))
    owners = ndimage.maximum_filter(padded, 2, mode="constant")
    is_on_surface = owners > ndimage.minimum_filter(padded, 2, mode="constant")
    corners, owners, least = np.argwhere(is_on_surface), owners[is_on_surface] - 1, np.inf
    # Any two pores differ in some bit of their numbers, so a search for each bit covers all pairs.
    for bit in range((count - 1).bit_length()):
        is_set = (owners >> bit) % 2 == 1
        distances = KDTree(corners[is_set]).query(corners[~is_set], distance_upper_bound=least)[0]
        least = min(least, distances.min())
    return float(least)


def _label(solid: Image, min_area: int) -> tuple[Int[np.ndarray, "*sides"], np.ndarray]:
    """Each pixel's pore, from 1, and by that number whether the pore is enclosed and not tiny."""
    # Solid conducts through a shared corner, so pores join only along a side.
    labels, _ = ndimage.label(~solid)
    is_counted = np.bincount(labels.ravel()) >= min_area
    is_counted[0] = False
    for axis in range(solid.ndim):
        is_counted[labels.take([0, -1], axis)] = False
    return labels, is_counted


def _counts(is_counted: np.ndarray) -> tuple[int, int]:
    """How many pores count, and how many do not. Label 0 is the solid."""
    return int(is_counted.sum()), int(np.sum(~is_counted[1:]))


def _shapes(
    labels: Int[np.ndarray, "rows columns"], is_counted: np.ndarray, angle_tolerance: float
) -> tuple[float, float, float]:
    """The ellipticity, orientation and its consistency."""
    fits = [_fit_ellipse(pore.coords) for pore in regionprops(labels) if is_counted[pore.label]]
    inside, aspect, angle = np.reshape(fits, (-1, 3)).T
    # A direction repeats every 180°, so doubled angles are averaged.
    doubled = np.exp(2j * angle[aspect >= LEAST_ASPECT_RATIO])
    mean = np.angle(doubled.sum())
    aligned = np.degrees(np.abs(np.angle(doubled * np.exp(-1j * mean)))) / 2 <= angle_tolerance
    return (
        inside.mean() if fits else np.nan,
        np.degrees(mean / 2) if len(doubled) else np.nan,
        aligned.mean() if len(doubled) > 1 else np.nan,
    )


def _fit_ellipse(pixels: np.ndarray) -> tuple[float, float, float]:
    """The share of pixels inside the ellipse of their moments; its aspect ratio; its angle."""
    offsets = pixels - pixels.mean(0)
    # A pixel is a square, with a variance of its own.
    variances, axes = np.linalg.eigh(offsets.T @ offsets / len(pixels) + np.eye(2) / 12)
    # A filled ellipse ends two standard deviations from its centre.
    inside = np.sum((offsets @ axes) ** 2 / variances, 1) <= 2**2
    down, right = axes[:, 1]
    return inside.mean(), np.sqrt(variances[1] / variances[0]), np.arctan2(-down, right)
