"""Random layouts of parallel pores: the paper's first method and its remedy (Sec. 2.1)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from guidejax.thermal.ellipsoids import MOST_PORES, Ellipsoids, Vectors, semi_axes
from guidejax.thermal.fields import SIDE
from guidejax.thermal.stretches import (
    Rotation,
    Stretch,
    principal_stretches,
    semi_axis_exponent,
    stretch_basis,
)

MAX_ASPECT = 10.0
SIZE_SPREAD = 1.6  # A pore's size is within this factor of its image's typical pore.
STRETCH_SPREAD = 0.1  # And its stretch is within this share.
# Maxwell's estimate of an image's lowest conductivity is drawn from this up to 1. Large pores often
# do not fit, so a uniform draw is raised to a power, by dimensions, that favours low values.
LOWEST_CONDUCTIVITY = 0.15
LOW_BIAS = {2: 1.3, 3: 1.8}
RANDOM_TRIES = 256  # Layouts that `random_layout` draws before it gives up.
# The boxes of the starting grid follow the pores' proportions to this power, with this much noise
# in the logarithm.
GRID_FOLLOWING, GRID_NOISE = 0.6, 0.25
SHAKE = 0.1, 0.5  # The range of a pore's typical random move, in spacings between pores.
PACKING_STEPS, SEPARATING_STEPS = 10, 40
# A layout is dropped if a pore must shrink by more than the first factor, or is still too large by
# the second, as it is when it reaches the least size.
LEAST_SCALE_BEFORE, LEAST_SCALE_AFTER = 0.65, 0.98

# A layout, and whether its pores fit.
Placed = tuple[Ellipsoids, Bool[Array, ""]]


def random_layout(key: Array, dimensions: int, count: Array, gap: Array) -> Placed:
    """Draw shapes and centres until nothing overlaps, which favours small pores."""

    def attempt(key: Array) -> Ellipsoids:
        shape_key, centre_key = jax.random.split(key)
        centres = SIDE[dimensions] * jax.random.uniform(centre_key, (dimensions, MOST_PORES))
        return _unplaced_pores(shape_key, dimensions, count, gap)._replace(centres=centres)

    attempts = jax.vmap(attempt)(jax.random.split(key, RANDOM_TRIES))
    fits = jax.vmap(Ellipsoids.fitting_scale)(attempts).min(1) >= 1
    return jax.tree.map(lambda leaf: leaf[fits.argmax()], attempts), fits.any()


def compact_layout(key: Array, dimensions: int, count: Array, gap: Array) -> Placed:
    """Pack the pores from the boxes of a grid, then perturb them, so that large ones fit."""
    shape_key, grid_key, shake_key, strength_key = jax.random.split(key, 4)
    pores = _unplaced_pores(shape_key, dimensions, count, gap)
    packed = pores._replace(centres=_on_grid(grid_key, pores)).separated(PACKING_STEPS)
    spacing = pores.side / count ** (1 / dimensions)
    strength = spacing * jax.random.uniform(strength_key, minval=SHAKE[0], maxval=SHAKE[1])
    moves = strength * jax.random.normal(shake_key, packed.centres.shape)
    shaken = packed._replace(centres=packed.centres + moves).separated(SEPARATING_STEPS)
    layout = shaken.shrunk_to_fit()
    nearly_fitted = shaken.fitting_scale().min() > LEAST_SCALE_BEFORE
    return layout, nearly_fitted & (layout.fitting_scale().min() > LEAST_SCALE_AFTER)


def _on_grid(key: Array, pores: Ellipsoids) -> Vectors:
    """Centres in random boxes of a grid that has room for all. Some boxes stay empty."""
    shape_key, box_key = jax.random.split(key)
    dimensions = len(pores.centres)
    noise = jax.random.normal(shape_key, (dimensions,))
    log_extents = jnp.log(pores.half_extents()[:, 0])
    log_sides = GRID_NOISE * jnp.sqrt(2) * noise - GRID_FOLLOWING * log_extents
    wanted = pores.pore_count ** (1 / dimensions) * jnp.exp(log_sides - log_sides.mean())
    sides, remaining = [], pores.pore_count
    for side in wanted[:-1]:
        sides.append(jnp.clip(jnp.round(side), 1, remaining))
        remaining = jnp.ceil(remaining / sides[-1])
    shape = jnp.stack([*sides, remaining])
    # Rounding up along each axis but the first less than doubles the count of boxes.
    boxes = jnp.arange(2 ** (dimensions - 1) * MOST_PORES)
    # Random numbers shuffle the boxes, and those that the grid lacks go last.
    lots = jax.random.uniform(box_key, boxes.shape) + (boxes >= shape.prod())
    strides = jnp.cumprod(shape) / shape
    indices = jnp.argsort(lots)[:MOST_PORES] // jnp.round(strides)[:, None] % shape[:, None]
    return pores.side * (indices + 0.5) / shape[:, None]


def _unplaced_pores(key: Array, dimensions: int, count: Array, gap: Array) -> Ellipsoids:
    """Pores whose sizes and shapes spread so as to cover the conductivities. All lie at 0."""
    image_key, direction_key, pore_key = jax.random.split(key, 3)
    elongation, tilt, conduction = jax.random.uniform(image_key, (3,))
    stretch = elongation * jnp.log(MAX_ASPECT) * _unit_stretch(direction_key, dimensions, tilt)
    log_axes, rotation = principal_stretches(stretch, dimensions)
    lowest = LOWEST_CONDUCTIVITY + (1 - LOWEST_CONDUCTIVITY) * conduction ** LOW_BIAS[dimensions]
    odds = _porosity_odds(lowest, log_axes, rotation)

    size_noise, stretch_noise = jax.random.uniform(pore_key, (2, MOST_PORES), minval=-1)
    shares = jax.nn.softmax(size_noise * jnp.log(SIZE_SPREAD), where=jnp.arange(MOST_PORES) < count)
    own_log_axes = log_axes[:, None] * (1 + STRETCH_SPREAD * stretch_noise)
    axes = semi_axes(shares * odds / (1 + odds), own_log_axes)
    return Ellipsoids(jnp.zeros_like(axes), axes, rotation, gap, count)


def _unit_stretch(key: Array, dimensions: int, tilt: Float[Array, ""]) -> Stretch:
    """A random stretch of length 1. A `tilt` of 0 lays it along the axes, and 1 diagonally."""
    directions = jax.random.normal(key, (len(stretch_basis(dimensions)),))
    along, tilted = (v / jnp.linalg.norm(v) for v in jnp.split(directions, [dimensions - 1]))
    # Every angle occurs, but anisotropy needs pores near an axis.
    angle = jnp.pi / 2 * tilt**2
    return jnp.concatenate([jnp.cos(angle) * along, jnp.sin(angle) * tilted])


def _porosity_odds(lowest: Array, log_axes: Float[Array, " d"], rotation: Rotation) -> Array:
    """φ / (1 − φ) at which, by Maxwell's formula, the worst direction conducts `lowest`.

    Along a pore's axis i, 1 / k − 1 = φ / (1 − φ) / (1 − Nᵢ).
    """
    depolarising = jax.nn.softmax(-log_axes * semi_axis_exponent(len(log_axes)))
    return (1 / lowest - 1) / jnp.max(rotation**2 @ (1 / (1 - depolarising)))
