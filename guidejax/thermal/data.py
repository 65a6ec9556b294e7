"""Training data: images with their conductivities, and the remedies for their bias."""

from dataclasses import dataclass
from typing import Literal

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from guidejax.errors import InputError, require_count
from guidejax.runtime.batching import batch_map
from guidejax.runtime.progress import progress
from guidejax.thermal.fields import SIZE
from guidejax.thermal.measurement import as_images, conductivity
from guidejax.thermal.placement import compact_layout, random_layout

PORE_COUNTS = (1, 2, 4, 8)
BIN_WIDTH = 0.02
# The paper's domain starts at 0.4. One more bin keeps that edge inside the data.
LOWEST = 0.4 - BIN_WIDTH
MAX_IMAGES = 200_000
_LAYOUTS = {"compact": compact_layout, "random": random_layout}
_ROUND = 128


@dataclass(frozen=True)
class Microstructures:
    """Binary images of 128 × 128 pixels (true is solid), with kx and ky for insulating pores."""

    images: Bool[np.ndarray, "n 128 128"]
    conductivity: Float[np.ndarray, "n 2"]

    @classmethod
    def from_images(cls, images: ArrayLike) -> "Microstructures":
        """Measure images of one's own. `tiles` cuts images of other sizes to fit."""
        solid = as_images(images)
        if solid.shape[1:] != (SIZE, SIZE) or not np.array_equal(solid, solid.astype(bool)):
            raise InputError(
                f"Training needs binary images in an array (n, {SIZE}, {SIZE}); this one is "
                f"{solid.dtype} {solid.shape}. thermal.tiles cuts images of other sizes to fit."
            )
        return cls(solid.astype(bool), conductivity(solid))

    def __len__(self) -> int:
        return len(self.images)

    def rotated(self) -> "Microstructures":
        """These images, then each turned by 90°, which swaps kx and ky."""
        return Microstructures(*with_rotations(self.images, self.conductivity))

    def weights(self) -> Float[np.ndarray, " n"]:
        """Each image's chance under inverse-bin sampling."""
        return inverse_bin_weights(self.conductivity)


def dataset(
    n: int = 10_000,
    pores: int = 4,
    *,
    placement: Literal["compact", "random"] = "compact",
    seed: int = 0,
) -> Microstructures:
    """Make and measure `n` images of parallel, separate, enclosed elliptical pores.

    A smaller `n` gives the first images of a larger one.

    Args:
        placement: "compact" packs the pores and then perturbs them. "random" is the paper's first
            method, which seldom fits large pores.
    """
    require_count("n", n, most=MAX_IMAGES)
    require_pore_count(pores)
    if placement not in _LAYOUTS:
        raise InputError(f"placement must be 'compact' or 'random', not {placement!r}.")
    key = jax.random.fold_in(seeded_key(seed), pores)
    images, pairs = np.empty((n, SIZE, SIZE), bool), np.empty((n, 2))
    count = 0
    with progress("Simulating images", n) as advance:
        while count < n:
            key, draw_key = jax.random.split(key)
            drawn, fits = batch_map(
                _draw, np.arange(_ROUND), pores, placement, chunk=16, key=draw_key
            )
            drawn = drawn[fits]
            measured = conductivity(drawn)
            kept = np.flatnonzero(measured.min(1) >= LOWEST)[: n - count]
            rows = slice(count, count + len(kept))
            images[rows], pairs[rows] = drawn[kept], measured[kept]
            count += len(kept)
            advance(len(kept))
    return Microstructures(images, pairs)


def tiles(image: ArrayLike, side: int = SIZE) -> Bool[np.ndarray, "n 128 128"]:
    """Cut an image into squares of `side` pixels that overlap by 3/4, each rescaled to 128."""
    solid = as_images(image)
    require_count("The side of a tile", side, least=8)
    if solid.ndim != 2 or min(solid.shape) < side:
        raise InputError(
            f"An image of shape {solid.shape} holds no tile of {side} × {side} pixels. "
            "Choose a smaller tile (--tile)."
        )
    windows = np.lib.stride_tricks.sliding_window_view(solid > 0.5, (side, side))
    nearest = ((np.arange(SIZE) + 0.5) * side / SIZE).astype(int)
    windows = windows[:: side // 4, :: side // 4]
    if np.prod(windows.shape[:2]) > MAX_IMAGES:
        raise InputError(f"That gives more than {MAX_IMAGES:,} tiles. Use larger ones (--tile).")
    return windows[..., nearest[:, None], nearest].reshape(-1, SIZE, SIZE)


def with_rotations(pictures: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Images or fields, and their conductivities, followed by the same turned by 90°."""
    turned = np.rot90(pictures, axes=(1, 2))
    return np.concatenate([pictures, turned]), np.concatenate([pairs, pairs[:, ::-1]])


def inverse_bin_weights(pairs: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, " n"]:
    """Chances that give every occupied bin of (kx, ky) the same total."""
    bins = np.floor(pairs / BIN_WIDTH)
    _, members, counts = np.unique(bins, axis=0, return_inverse=True, return_counts=True)
    return 1 / (counts[members] * len(counts))


def require_pore_count(pores: object) -> None:
    """Refuse a count that the paper's family does not have."""
    require_count("pores", pores)
    if pores not in PORE_COUNTS:
        raise InputError(f"pores must be 1, 2, 4 or 8, not {pores}.")


def seeded_key(seed: int) -> Array:
    """The key for a user's seed."""
    require_count("seed", seed, least=0)
    return jax.random.key(seed)


def _draw(_: Array, key: Array, pores: int, placement: str) -> tuple[Array, Array]:
    layout, fits = _LAYOUTS[placement](key, pores)
    return layout.field() > 0, fits
