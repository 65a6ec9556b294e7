"""Random layouts of parallel ellipses: the paper's first method and its remedy (Sec. 2.1)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from guidejax.thermal.ellipses import Ellipses, semi_axes
from guidejax.thermal.fields import SIZE

MAX_ASPECT = 8.0
SIZE_SPREAD = 1.6  # A pore's area is within this factor of its image's typical pore.
_TRIES = 256


def random_layout(key: Array, pores: int) -> tuple[Ellipses, Bool[Array, ""]]:
    """Draw shapes and centres until nothing overlaps, which favours small pores."""

    def attempt(key: Array) -> Ellipses:
        shape_key, centre_key = jax.random.split(key)
        x, y = SIZE * jax.random.uniform(centre_key, (2, pores))
        return Ellipses(x, y, *_shapes(shape_key, pores))

    attempts = jax.vmap(attempt)(jax.random.split(key, _TRIES))
    fits = jax.vmap(Ellipses.room)(attempts).min(1) >= 1
    return jax.tree.map(lambda leaf: leaf[fits.argmax()], attempts), fits.any()


def compact_layout(key: Array, pores: int) -> tuple[Ellipses, Bool[Array, ""]]:
    """Pack the ellipses from the cells of a grid, then perturb them, so that large ones fit."""
    shape_key, grid_key, cell_key, shake_key, strength_key = jax.random.split(key, 5)
    major, minor, angle = _shapes(shape_key, pores)
    # Cells follow the pores' proportions loosely, and some stay empty.
    upright = jnp.log(major[0] / minor[0]) * -jnp.cos(2 * angle)
    wanted = jnp.sqrt(pores * jnp.exp(0.6 * upright + 0.5 * jax.random.normal(grid_key)))
    columns = jnp.clip(jnp.round(wanted), 1, pores)
    rows = jnp.ceil(pores / columns)
    cells = jnp.arange(2 * pores)
    lots = jax.random.uniform(cell_key, cells.shape) + (cells >= rows * columns)
    row, column = jnp.divmod(jnp.argsort(lots)[:pores], columns)
    grid = Ellipses(SIZE * (column + 0.5) / columns, SIZE * (row + 0.5) / rows, major, minor, angle)
    packed = grid.settle(10)

    strength = jax.random.uniform(strength_key, minval=0.1, maxval=0.5) * SIZE / jnp.sqrt(pores)
    dx, dy = strength * jax.random.normal(shake_key, (2, pores))
    shaken = packed._replace(x=packed.x + dx, y=packed.y + dy).settle(40)
    layout = shaken.shrink_to_fit()
    return layout, (shaken.room().min() > 0.7) & (layout.room().min() > 0.98)


def _shapes(key: Array, pores: int) -> tuple[Array, Array, Array]:
    """Semi-axes and their common angle, spread so as to cover the plane of kx and ky."""
    image_key, pore_key = jax.random.split(key)
    stretch, turn, lowest, upright = jax.random.uniform(image_key, (4,))
    log_aspect = stretch * jnp.log(MAX_ASPECT)
    # Every angle occurs, but anisotropy needs pores near an axis.
    tilt = 2 * turn - 1
    angle = jnp.pi / 4 * tilt * jnp.abs(tilt) + jnp.pi / 2 * (upright < 0.5)
    # The porosity at which Maxwell's estimate of the lower conductivity is `lowest`.
    lowest = 0.36 + 0.64 * lowest
    blocking = jnp.cosh(log_aspect) + jnp.sinh(log_aspect) * jnp.abs(jnp.cos(2 * angle))
    porosity = (1 - lowest) / (1 + blocking * lowest)
    size, shape = jax.random.uniform(pore_key, (2, pores), minval=-1)
    share = jax.nn.softmax(size * jnp.log(SIZE_SPREAD))
    return *semi_axes(porosity * share, log_aspect * (1 + 0.1 * shape)), angle
