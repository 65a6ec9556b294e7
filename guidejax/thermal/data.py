"""Training data: images with their conductivities, and the remedies for their bias."""

from dataclasses import dataclass
from itertools import permutations
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from guidejax.errors import InputError, require_count
from guidejax.runtime.batching import batch_map
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import generator, key_from
from guidejax.thermal.checks import as_images, require_dimensions
from guidejax.thermal.ellipsoids import LEAST_GAP, MOST_PORES, Ellipsoids
from guidejax.thermal.fields import SIDE
from guidejax.thermal.maxwell import emptied
from guidejax.thermal.measurement import conductivity
from guidejax.thermal.placement import Placed, compact_layout, random_layout

# By dimensions. Volumes are fewer, and spread over three conductivities.
BIN_WIDTH = {2: 0.02, 3: 0.05}
MAX_IMAGES = {2: 200_000, 3: 12_000}  # About 3 GB.
MAX_PORE_CONDUCTIVITY = 100.0
# In mixed data, this share of the images has empty pores.
EMPTY_SHARE = 0.25
# The others' second phase is a better or worse conductor by a factor of at least this. Nearer 1,
# the conductivities say little about the shape.
LEAST_CONTRAST = 1.5
# This share has a wider gap than the least, by up to this part of the spacing between pores.
WALLED_SHARE, WIDEST_GAP = 0.6, 1 / 3
_LAYOUTS = {"compact": compact_layout, "random": random_layout}
_DRAWN_A_ROUND = 128
_TILE = SIDE[2]


class Recipes(NamedTuple):
    """What each simulated image was made with. `gap` is the least distance between its pores."""

    pores: Float[np.ndarray, " n"]
    pore_conductivity: Float[np.ndarray, " n"]
    gap: Float[np.ndarray, " n"]

    def take(self, rows: Any) -> "Recipes":
        """Those of some images."""
        return Recipes(*(column[rows] for column in self))


@dataclass(frozen=True)
class Microstructures:
    """Binary images of 128² pixels, or volumes of 64³ (true is solid), and their conductivities.

    Attributes:
        recipes: None for one's own images, whose pores are taken to be empty.
        is_mixed: Whether the recipes differ from image to image.
    """

    images: Bool[np.ndarray, "n *sides"]
    conductivity: Float[np.ndarray, "n d"]
    recipes: Recipes | None = None
    is_mixed: bool = False

    @classmethod
    def from_images(cls, images: ArrayLike) -> "Microstructures":
        """Measure images of one's own. `tiles` cuts images of other sizes to fit."""
        solid = as_images(images)
        if solid.shape[1:] != (_TILE, _TILE) or not np.array_equal(solid, solid.astype(bool)):
            raise InputError(
                f"Training needs binary images in an array (n, {_TILE}, {_TILE}); this one is "
                f"{solid.dtype} {solid.shape}. thermal.tiles cuts images of other sizes to fit."
            )
        return cls(solid.astype(bool), conductivity(solid))

    def __len__(self) -> int:
        return len(self.images)

    def empty_conductivity(self) -> Float[np.ndarray, "n d"]:
        """The conductivities with empty pores: by Maxwell's formula, where they were filled."""
        if self.recipes is None or not self.is_mixed:
            return self.conductivity
        return emptied(self.conductivity, self.recipes.pore_conductivity[:, None])

    def rotated(self) -> "Microstructures":
        """These images, then each turned by 90°, which swaps kx and ky. Volumes turn five ways."""
        images, values = turned_images(self.images), turned_conductivity(self.conductivity)
        recipes = self.recipes and self.recipes.take(np.arange(len(images)) % len(self))
        return Microstructures(images, values, recipes, self.is_mixed)

    def weights(self) -> Float[np.ndarray, " n"]:
        """Each image's chance under inverse-bin sampling."""
        return inverse_bin_weights(self.empty_conductivity())


def dataset(
    n: int = 10_000,
    pores: int = 4,
    *,
    dimensions: int = 2,
    mixed: bool = False,
    placement: Literal["compact", "random"] = "compact",
    seed: int = 0,
) -> Microstructures:
    """Make and measure `n` images or volumes of parallel, separate, enclosed elliptical pores.

    A smaller `n` gives the first images of a larger one.

    Args:
        mixed: Each image has its own count of pores up to `pores`, its own second phase and its
            own least wall. Otherwise the pores are empty.
        placement: "compact" packs the pores and then perturbs them. "random" is the paper's first
            method, which seldom fits large pores.
    """
    require_dimensions(dimensions)
    require_count("n", n, most=MAX_IMAGES[dimensions])
    require_count("pores", pores, most=MOST_PORES)
    if placement not in _LAYOUTS:
        raise InputError(f"placement must be 'compact' or 'random', not {placement!r}.")
    key = jax.random.fold_in(key_from(seed), pores)
    images, values = (
        np.empty((n, *(SIDE[dimensions],) * dimensions), bool),
        np.empty((n, dimensions)),
    )
    recipes, count = Recipes(*np.empty((3, n))), 0
    with progress("Simulating", n) as advance:
        while count < n:
            key, recipe_key, layout_key = jax.random.split(key, 3)
            tried = _recipes(generator(recipe_key), pores, dimensions, mixed)
            layouts, fits = batch_map(
                _place, tried, dimensions, placement, chunk=16, key=layout_key
            )
            kept = np.flatnonzero(fits)[: n - count]
            rows = slice(count, count + len(kept))
            images[rows] = batch_map(_draw, jax.tree.map(itemgetter(kept), layouts), chunk=1)
            values[rows] = measure_each(images[rows], tried.pore_conductivity[kept])
            for column, new in zip(recipes, tried.take(kept), strict=True):
                column[rows] = new
            count += len(kept)
            advance(len(kept))
    return Microstructures(images, values, recipes, bool(mixed))


def tiles(image: ArrayLike, side: int = _TILE) -> Bool[np.ndarray, "n 128 128"]:
    """Cut an image into squares of `side` pixels that overlap by 3/4, each rescaled to 128."""
    solid = as_images(image)
    require_count("The side of a tile", side, least=8)
    if solid.ndim != 2 or min(solid.shape) < side:
        raise InputError(
            f"An image of shape {solid.shape} holds no tile of {side} × {side} pixels. "
            "Choose a smaller tile (--tile)."
        )
    windows = np.lib.stride_tricks.sliding_window_view(solid > 0.5, (side, side))
    nearest = ((np.arange(_TILE) + 0.5) * side / _TILE).astype(int)
    windows = windows[:: side // 4, :: side // 4]
    if np.prod(windows.shape[:2]) > MAX_IMAGES[2]:
        raise InputError(f"That gives more than {MAX_IMAGES[2]:,} tiles. Use larger ones (--tile).")
    return windows[..., nearest[:, None], nearest].reshape(-1, _TILE, _TILE)


def measure_each(images: np.ndarray, pore_conductivities: np.ndarray) -> Float[np.ndarray, "n d"]:
    """The conductivities of images or volumes that each have their own second phase."""
    values = np.empty((len(images), images.ndim - 1))
    for phase in np.unique(pore_conductivities):
        rows = pore_conductivities == phase
        values[rows] = conductivity(images[rows], phase, dimensions=images.ndim - 1)
    return values


def turned_images(images: np.ndarray) -> np.ndarray:
    """A stack of images or fields, followed by the same with their axes in each other order."""
    _, *orders = permutations(range(1, images.ndim))
    # With the mirror, exchanging two axes is a turn by 90°.
    return np.concatenate([images, *(images.transpose(0, *order)[:, ::-1] for order in orders)])


def turned_conductivity(values: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "more d"]:
    """The conductivities of `turned_images`."""
    by_axis = values[:, ::-1]
    orders = permutations(range(values.shape[1]))
    return np.concatenate([by_axis[:, order[::-1]] for order in orders])


def inverse_bin_weights(values: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
    """Chances that give every occupied bin of conductivities the same total."""
    bins = np.floor(values / BIN_WIDTH[values.shape[1]])
    _, members, counts = np.unique(bins, axis=0, return_inverse=True, return_counts=True)
    return 1 / (counts[members] * len(counts))


def _recipes(rng: np.random.Generator, pores: int, dimensions: int, mixed: bool) -> Recipes:
    n = _DRAWN_A_ROUND
    if not mixed:
        return Recipes(np.full(n, float(pores)), np.zeros(n), np.full(n, LEAST_GAP))
    counts = rng.integers(1, pores + 1, n).astype(float)
    log_contrast = rng.uniform(np.log(LEAST_CONTRAST), np.log(MAX_PORE_CONDUCTIVITY), n)
    kinds = rng.choice([0, -1, 1], n, p=[EMPTY_SHARE, 0.5 - EMPTY_SHARE, 0.5])
    spacing = SIDE[dimensions] / counts ** (1 / dimensions)
    extra = (rng.random(n) < WALLED_SHARE) * rng.random(n) * WIDEST_GAP * spacing
    return Recipes(counts, (kinds != 0) * np.exp(kinds * log_contrast), LEAST_GAP + extra)


def _place(recipe: Any, key: Array, dimensions: int, placement: str) -> Placed:
    return _LAYOUTS[placement](key, dimensions, recipe.pores, recipe.gap)


def _draw(layout: Ellipsoids) -> Bool[Array, "*sides"]:
    return layout.field() > 0
