"""The paper's measures of shape: pore count, ellipticity and orientation (Secs. 2.5 to 2.7)."""

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Bool
from skimage.measure import label, regionprops

from guidejax.errors import require_count
from guidejax.thermal.measurement import as_images, require_between

MIN_AREA = 6
ANGLE_TOLERANCE = 15.0
# A rounder pore has no orientation to speak of.
ELONGATED = 1.5

_COLUMNS = {
    "pores": int,
    "other_pores": int,
    "porosity": float,
    "ellipticity": float,
    "orientation": float,
    "orientation_consistency": float,
}


def morphology(
    images: ArrayLike, *, min_area: int = MIN_AREA, angle_tolerance: float = ANGLE_TOLERANCE
) -> pd.DataFrame:
    """Describe the pores of each image `(..., rows, columns)`, one row an image.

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
    solid = as_images(images) > 0.5
    require_count("min_area", min_area)
    require_between("angle_tolerance", angle_tolerance, 0, 90)
    stack = solid.reshape(-1, *solid.shape[-2:])
    rows = [_describe(image, min_area, angle_tolerance) for image in stack]
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def _describe(
    solid: Bool[np.ndarray, "rows columns"], min_area: int, angle_tolerance: float
) -> tuple[float, ...]:
    # Solid conducts through a shared corner, so pores join only along a side.
    labels, total = label(~solid, connectivity=1, return_num=True)
    open_to_edge = set(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]))
    fits = [
        _fit_ellipse(pore.coords)
        for pore in regionprops(labels)
        if pore.label not in open_to_edge and pore.area >= min_area
    ]
    inside, aspect, angle = np.reshape(fits, (-1, 3)).T
    # A direction repeats every 180°, so doubled angles are averaged.
    doubled = np.exp(2j * angle[aspect >= ELONGATED])
    mean = np.angle(doubled.sum())
    aligned = np.degrees(np.abs(np.angle(doubled * np.exp(-1j * mean)))) / 2 <= angle_tolerance
    return (
        len(fits),
        total - len(fits),
        1 - solid.mean(),
        inside.mean() if fits else np.nan,
        np.degrees(mean / 2) if len(doubled) else np.nan,
        aligned.mean() if len(doubled) > 1 else np.nan,
    )


def _fit_ellipse(pixels: np.ndarray) -> tuple[float, float, float]:
    """The share of pixels inside the ellipse of their moments; its aspect ratio; its angle."""
    offsets = pixels - pixels.mean(0)
    # A pixel is a square, with a variance of its own.
    variances, axes = np.linalg.eigh(offsets.T @ offsets / len(pixels) + np.eye(2) / 12)
    inside = np.sum((offsets @ axes) ** 2 / variances, 1) <= 4
    down, right = axes[:, 1]
    return inside.mean(), np.sqrt(variances[1] / variances[0]), np.arctan2(-down, right)
