"""Choosing the networks that suit a set of training images."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from guidejax.errors import InputError
from guidejax.thermal.data import Microstructures
from guidejax.thermal.ellipsoids import MOST_PORES
from guidejax.thermal.field_generator import Raster
from guidejax.thermal.fields import SIDE, image_field
from guidejax.thermal.generators import Architecture
from guidejax.thermal.pores import morphology

MOST_INSPECTED = 200  # Images, spread evenly through the data.
# The spacing of the critic's field, in pixels. The fine one is used if the coarse one would misdraw
# more than this share of the rarer phase.
COARSE_SPACING, FINE_SPACING, MOST_MISDRAWN = 4, 2, 0.1
# Images count as parallel ellipses if this share of them have one count of pores, with at least
# this ellipticity and more than this consistency of orientation.
LEAST_ALIKE, LEAST_ELLIPTICITY, LEAST_CONSISTENCY = 0.9, 0.95, 0.8

Images = Bool[np.ndarray, "n 128 128"]


def choose_architecture(data: Microstructures, generator: str) -> Architecture:
    """The networks for these images. `generator` is as in `train`."""
    if generator not in ("auto", "ellipses", "field"):
        raise InputError(f"generator must be 'auto', 'ellipses' or 'field', not {generator!r}.")
    coarse = SIDE[data.dimensions] // COARSE_SPACING
    if data.recipes is not None and generator != "field":
        return Architecture(int(data.recipes.pores.max()), coarse, data.dimensions, data.is_mixed)
    if data.dimensions == 3 or data.is_mixed:
        raise InputError(
            "Volumes and mixed data need the generator of ellipses, and must come from "
            "thermal.dataset."
        )
    inspected = data.images[:: int(np.ceil(len(data) / MOST_INSPECTED))]
    pores = None if generator == "field" else _ellipse_count(inspected, generator == "ellipses")
    if pores is not None or _misdrawn_share(inspected, coarse) <= MOST_MISDRAWN:
        return Architecture(pores, coarse)
    return Architecture(None, SIDE[2] // FINE_SPACING)


def _ellipse_count(images: Images, is_required: bool) -> int | None:
    """How many ellipses the images have, or None if they are not of that kind."""
    shapes = morphology(images)
    count = int(shapes["pores"].mode()[0])
    is_possible = 1 <= count <= MOST_PORES
    if is_required and not is_possible:
        raise InputError(
            f"The ellipse generator draws 1 to {MOST_PORES} enclosed pores, and these images "
            f"most often have {count}. Use the field generator."
        )
    alike = (shapes["pores"] == count) & (shapes["other_pores"] == 0)
    alike &= shapes["ellipticity"] >= LEAST_ELLIPTICITY
    alike &= shapes["orientation_consistency"].fillna(1) > LEAST_CONSISTENCY
    return count if is_possible and (is_required or alike.mean() >= LEAST_ALIKE) else None


def _misdrawn_share(images: Images, resolution: int) -> float:
    """The pixels that a field of this resolution gets wrong, over those of the rarer phase."""
    fields = Raster(jnp.asarray(np.stack([image_field(image, resolution) for image in images])))
    wrong = np.sum((np.asarray(jax.vmap(Raster.field)(fields)) > 0) != images)
    return float(wrong / max(min(images.sum(), (~images).sum()), 1))
