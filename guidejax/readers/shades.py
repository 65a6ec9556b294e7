"""An image's grey levels and colours, and the labels by which a user says which are solid."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from skimage.filters import threshold_otsu

from guidejax.errors import InputError

MOST_LABELS = 12  # An image with more shades is not segmented, and needs a threshold.
OPAQUE = 128  # A pixel with a lower alpha is transparent.
BRIGHTNESS = [0.299, 0.587, 0.114]  # Of red, green and blue, by Rec. 601.

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_LABEL = re.compile(rf"[<>]=?{_NUMBER}|{_NUMBER}|#[0-9a-f]{{6}}|white|black|transparent")
_COMPARISONS = {">": np.greater, ">=": np.greater_equal, "<": np.less, "<=": np.less_equal}

Solid = str | float | Iterable[str | float] | None
Mask = Bool[np.ndarray, "rows columns"]


class Shades(NamedTuple):
    """Each pixel's grey level and, in a colour image, its 0xRRGGBB. Transparent is NaN."""

    grey: np.ndarray
    white: float  # The grey level of white.
    colour: np.ndarray | None = None

    def select(self, label: str) -> Mask:
        """The pixels that have this label."""
        if label == "transparent":
            return np.isnan(self.grey)
        if sign := re.match("[<>]=?", label):
            return _COMPARISONS[sign[0]](self.grey, float(label[sign.end() :]))
        if label.startswith("#"):
            packed = self.grey * 0x010101 if self.colour is None else self.colour
            return packed == int(label[1:], 16)
        level = {"white": self.white, "black": 0}[label] if label.isalpha() else float(label)
        return np.isclose(self.grey, level, rtol=1e-6, atol=0)

    def describe(self) -> str:
        """The labels with their shares or, if there are many, a threshold to try."""
        values = self.grey if self.colour is None else self.colour
        labels, counts = np.unique(values, return_counts=True)
        if len(labels) > MOST_LABELS:
            shades = self.grey[np.isfinite(self.grey)]
            bright = shades > threshold_otsu(shades)
            # Midway between the classes, where Otsu's own value would hug the darker one.
            middle = (shades[bright].mean() + shades[~bright].mean()) / 2
            return (
                f"{len(labels):,} shades, so it needs a threshold: '>{middle:.4g}' if the solid "
                f"is bright, '<={middle:.4g}' if it is dark"
            )
        shares = zip(map(self._spell, labels), counts / values.size, strict=True)
        return "the labels " + ", ".join(f"{label} ({share:.1%})" for label, share in shares)

    def _spell(self, label: float) -> str:
        if np.isnan(label):
            return "transparent"
        return f"{label:.7g}" if self.colour is None else f"#{int(label):06x}"


def shades_of(pixels: np.ndarray) -> Shades:
    """From grey levels `(rows, columns)`, or from RGBA `(rows, columns, 4)`."""
    if pixels.ndim == 2:
        return Shades(pixels.astype(float), white_level(pixels))
    rgb, nan_if_clear = pixels[..., :3], np.where(pixels[..., 3] < OPAQUE, np.nan, 0)
    if np.all((rgb == rgb[..., :1]).all(-1) | np.isnan(nan_if_clear)):
        return Shades(rgb[..., 0] + nan_if_clear, 255)
    return Shades(rgb @ BRIGHTNESS + nan_if_clear, 255, rgb @ [0x10000, 0x100, 1] + nan_if_clear)


def white_level(pixels: np.ndarray) -> int:
    """Masks are saved as 0 and 1, or as 0 and 255, whatever their type."""
    return next((top for top in (1, 255) if not np.any(pixels > top)), 65_535)


def read_labels(solid: Solid) -> list[str]:
    """The labels that the user gave, each in one spelling."""
    if solid is None:
        return []
    text = ",".join(map(str, solid)) if isinstance(solid, list | tuple | set) else str(solid)
    labels = ["".join(label.lower().split()) for label in text.split(",")]
    if not all(map(_LABEL.fullmatch, labels)):
        raise InputError(
            f"Cannot understand the solid {text!r}. Give grey levels (85,170), a colour "
            "('#ff0000'), white, black, transparent or a threshold ('>128')."
        )
    return labels
