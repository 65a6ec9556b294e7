"""Training data: images with their conductivities, and the remedies for their bias.

Random images mostly have high and equal conductivities. The paper's remedies are to turn each image
by 90°, and to draw rare conductivities more often (inverse-bin sampling).
"""

from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from guidejax.errors import InputError, require_count
from guidejax.thermal.checks import as_images
from guidejax.thermal.ellipsoids import LEAST_GAP
from guidejax.thermal.fields import SIDE
from guidejax.thermal.maxwell import emptied
from guidejax.thermal.measurement import conductivity

# By dimensions. Volumes are fewer, and spread over three conductivities.
BIN_WIDTH = {2: 0.02, 3: 0.05}
MAX_IMAGES = {2: 200_000, 3: 12_000}  # About 3 GB.
TILE_SIDE, LEAST_TILE_SIDE = SIDE[2], 8
TILES_A_SIDE = 4  # So many tiles start within the length of one, since micrographs are scarce.


class Recipes(NamedTuple):
    """What each simulated image was made with. `gap` is the least distance between its pores."""

    pores: Float[np.ndarray, " n"]
    pore_conductivity: Float[np.ndarray, " n"]
    gap: Float[np.ndarray, " n"]

    @classmethod
    def of_empty_pores(cls, n: int, pores: int) -> Recipes:
        """For `n` images that each have so many empty pores, and the least gap."""
        return cls(np.full(n, float(pores)), np.zeros(n), np.full(n, LEAST_GAP))

    def take(self, rows: Any) -> Recipes:
        """Those of some images."""
        return Recipes(*(column[rows] for column in self))


@dataclass(frozen=True, eq=False)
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
    def from_images(cls, images: ArrayLike) -> Microstructures:
        """Measure images of one's own. `tiles` cuts images of other sizes to fit."""
        solid = as_images(images)
        is_binary = np.array_equal(solid, solid.astype(bool))
        if solid.shape[1:] != (TILE_SIDE, TILE_SIDE) or not is_binary:
            raise InputError(
                f"Training needs binary images in an array (n, {TILE_SIDE}, {TILE_SIDE}); this "
                f"one is {solid.dtype} {solid.shape}. thermal.tiles cuts other sizes to fit."
            )
        return cls(solid.astype(bool), conductivity(solid))

    def __len__(self) -> int:
        return len(self.images)

    @property
    def dimensions(self) -> int:
        """2 for images, 3 for volumes."""
        return self.conductivity.shape[1]

    def conducts(self) -> Bool[np.ndarray, " n"]:
        """Whether each image has a path across in every direction."""
        return np.all(self.conductivity > 0, axis=1)

    def take(self, rows: Any) -> Microstructures:
        """Some of the images."""
        recipes = self.recipes and self.recipes.take(rows)
        return Microstructures(self.images[rows], self.conductivity[rows], recipes, self.is_mixed)

    def empty_conductivity(self) -> Float[np.ndarray, "n d"]:
        """The conductivities with empty pores: by Maxwell's formula, where they were filled."""
        if self.recipes is None or not self.is_mixed:
            return self.conductivity
        return emptied(self.conductivity, self.recipes.pore_conductivity[:, None])

    def rotated(self) -> Microstructures:
        """These images, then each turned by 90°, which swaps kx and ky. Volumes turn five ways."""
        images, values = turned_images(self.images), turned_conductivity(self.conductivity)
        recipes = self.recipes and self.recipes.take(np.arange(len(images)) % len(self))
        return Microstructures(images, values, recipes, self.is_mixed)

    def weights(self) -> Float[np.ndarray, " n"]:
        """Each image's chance under inverse-bin sampling."""
        return inverse_bin_weights(self.empty_conductivity())


def tiles(image: ArrayLike, side: int = TILE_SIDE) -> Bool[np.ndarray, "n 128 128"]:
    """Cut an image into squares of `side` pixels that overlap by 3/4, each rescaled to 128."""
    solid = as_images(image)
    require_count("The side of a tile", side, least=LEAST_TILE_SIDE)
    if solid.ndim != 2 or min(solid.shape) < side:
        raise InputError(
            f"An image of shape {solid.shape} holds no tile of {side} × {side} pixels. "
            "Choose a smaller tile (--tile)."
        )
    windows = np.lib.stride_tricks.sliding_window_view(solid > 0.5, (side, side))
    nearest_pixel = ((np.arange(TILE_SIDE) + 0.5) * side / TILE_SIDE).astype(int)
    windows = windows[:: side // TILES_A_SIDE, :: side // TILES_A_SIDE]
    if np.prod(windows.shape[:2]) > MAX_IMAGES[2]:
        raise InputError(f"That gives more than {MAX_IMAGES[2]:,} tiles. Use larger ones (--tile).")
    return windows[..., nearest_pixel[:, None], nearest_pixel].reshape(-1, TILE_SIDE, TILE_SIDE)


def measure_each(images: np.ndarray, pore_conductivities: np.ndarray) -> Float[np.ndarray, "n d"]:
    """The conductivities of images or volumes that each have their own second phase."""
    values = np.empty((len(images), images.ndim - 1))
    for pore_conductivity in np.unique(pore_conductivities):
        rows = pore_conductivities == pore_conductivity
        values[rows] = conductivity(images[rows], pore_conductivity, dimensions=images.ndim - 1)
    return values


def turned_images(images: np.ndarray) -> np.ndarray:
    """A stack of images or fields, followed by the same with their axes in each other order."""
    _, *orders = permutations(range(1, images.ndim))
    # With the mirror, exchanging two axes is a turn by 90°.
    return np.concatenate([images, *(images.transpose(0, *order)[:, ::-1] for order in orders)])


def turned_conductivity(values: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "more d"]:
    """The conductivities of `turned_images`."""
    by_axis = values[:, ::-1]  # In the order of the array's axes, (z,) y, x.
    orders = permutations(range(values.shape[1]))
    return np.concatenate([by_axis[:, order[::-1]] for order in orders])


def inverse_bin_weights(values: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
    """Chances that give every occupied bin of conductivities the same total."""
    bins = np.floor(values / BIN_WIDTH[values.shape[1]])
    _, members, counts = np.unique(bins, axis=0, return_inverse=True, return_counts=True)
    return 1 / (counts[members] * len(counts))
