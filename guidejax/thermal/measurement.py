"""The conductivity, tensor and heat flux of users' images and volumes."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from guidejax.errors import InputError, require_count
from guidejax.runtime.compiling import jit, tracing
from guidejax.thermal.batches import Measurement, measure_stack, slabs_by_direction
from guidejax.thermal.checks import as_images, require_between, require_shape
from guidejax.thermal.conjugate_gradients import Stopping
from guidejax.thermal.elements import Elements
from guidejax.thermal.fem import (
    MAX_ITERATIONS,
    TOLERANCE,
    element_conductivity,
    slab_flux,
    solve_cell,
    solve_slabs,
)

MAX_CONTRAST = 1e4
# The least tolerances are what rounding allows in single and in double precision.
LEAST_TOLERANCE, LEAST_TOLERANCE_IN_DOUBLE, MAX_TOLERANCE = 1e-7, 1e-14, 0.1
# The error in the flux is the square root of that in the energy, so it gets the tightest solve.
FLUX_STOPPING = Stopping(LEAST_TOLERANCE, MAX_ITERATIONS)


def conductivity(
    images: ArrayLike,
    pore_conductivity: float = 0.0,
    *,
    dimensions: int = 2,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Any:
    """The effective conductivities kx, ky and, for volumes, kz, relative to the solid's.

    For each, two opposite faces have fixed temperatures and the others insulate. It works under
    `jit`, `vmap` and `grad` (first derivatives). A solve that does not converge gives NaN, and
    outside those transformations also a warning; `measure` gives the details.

    Args:
        images: `(..., y, x)`, or `(..., z, y, x)` with `dimensions=3`. True is solid. A value
            between 0 and 1 is a pixel's share of solid.
        pore_conductivity: Relative to the solid's; 0 insulates.
        tolerance: The relative error in conductivity at which the solver stops, as estimated.
    """
    stopping = Stopping(tolerance, max_iterations)
    return _conductivity(images, pore_conductivity, dimensions, stopping, is_periodic=False)


def tensor(
    images: ArrayLike,
    pore_conductivity: float = 0.0,
    *,
    dimensions: int = 2,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Any:
    """The conductivity tensor `(..., d, d)` of each image as the cell of a periodic material.

    Rows and columns are in the order x, y, z, and y runs down the image. The arguments, and the
    behaviour under JAX's transformations, are those of `conductivity`.
    """
    stopping = Stopping(tolerance, max_iterations)
    return _conductivity(images, pore_conductivity, dimensions, stopping, is_periodic=True)


def measure(
    images: ArrayLike,
    pore_conductivity: float = 0.0,
    *,
    dimensions: int = 2,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    tensor: bool = False,
) -> Measurement:
    """What `conductivity` gives, or `tensor`, with the solver's status in each direction."""
    solid, stopping = as_images(images, dimensions), Stopping(tolerance, max_iterations)
    _check_settings(pore_conductivity, *stopping)
    batch, sides = solid.shape[:-dimensions], solid.shape[-dimensions:]
    flat = measure_stack(solid.reshape(-1, *sides), pore_conductivity, stopping, is_periodic=tensor)
    return Measurement(*(values.reshape(*batch, *values.shape[1:]) for values in flat))


def flux(
    image: ArrayLike, pore_conductivity: float = 0.0, *, dimensions: int = 2
) -> Float[np.ndarray, "directions *elements directions"]:
    """The heat flux (x, y and z parts) at each pixel when heat flows along x, along y and along z.

    Solid without pores would carry a flux of 1. y runs down the rows.
    """
    solid = as_images(image, dimensions)
    if solid.ndim != dimensions:
        raise InputError(
            f"flux takes one image, or one volume with dimensions=3, not the shape {solid.shape}."
        )
    _check_settings(pore_conductivity, *FLUX_STOPPING)
    fluxes = []
    for direction, (slab,) in enumerate(slabs_by_direction(solid[None], pore_conductivity)):
        vectors = np.asarray(_slab_flux(slab, float(pore_conductivity)))
        # The slab had two axes exchanged. Exchanging them again restores the image's order.
        order = list(range(dimensions))
        order[-1], order[-1 - direction] = order[-1 - direction], order[-1]
        fluxes.append(vectors.transpose(*order, dimensions)[..., order])
    return np.stack(fluxes)[..., ::-1]  # The parts start with x, which is the last axis.


def _conductivity(
    images: ArrayLike, pore_conductivity: Any, dimensions: int, stopping: Any, *, is_periodic: bool
) -> Array | np.ndarray:
    """The body of `conductivity` and `tensor`."""
    if tracing():
        return _traced_conductivity(images, pore_conductivity, dimensions, stopping, is_periodic)
    result = measure(
        images, pore_conductivity, dimensions=dimensions, tensor=is_periodic, **stopping._asdict()
    )
    if not result.converged.all():
        warnings.warn(
            f"{np.sum(~result.converged)} of {result.converged.size} solves did not converge in "
            f"{stopping.max_iterations} iterations and gave NaN. Raise max_iterations or "
            "tolerance.",
            RuntimeWarning,
            stacklevel=3,
        )
    return result.conductivity


def _traced_conductivity(
    images: ArrayLike,
    pore_conductivity: Any,
    dimensions: int,
    stopping: Stopping,
    is_periodic: bool,
) -> Array:
    """Solve within the caller's own transformation, where traced values cannot be checked."""
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(images)):
        images = as_images(images, dimensions)
    solid = jnp.asarray(images, jnp.result_type(float))
    require_shape(solid.shape, dimensions)

    def solve_one(image: Elements) -> Array:
        solve = solve_cell if is_periodic else solve_slabs
        value, converged, _ = solve(element_conductivity(image, pore_conductivity), stopping)
        return jnp.where(converged.all() if is_periodic else converged, value, jnp.nan)

    axes, answer = ",".join("zyx"[-dimensions:]), "d,d" if is_periodic else "d"
    return jnp.vectorize(solve_one, signature=f"({axes})->({answer})")(solid)


def _check_settings(pore_conductivity: Any, tolerance: Any, max_iterations: Any) -> None:
    require_count("max_iterations", max_iterations)
    require_between("pore_conductivity", pore_conductivity, 0, MAX_CONTRAST)
    least = LEAST_TOLERANCE_IN_DOUBLE if jax.enable_x64.value else LEAST_TOLERANCE
    require_between("tolerance (0.01 is 1%)", tolerance, least, MAX_TOLERANCE)


@jit
def _slab_flux(solid: Array, pore_conductivity: float) -> Float[Array, "*elements axes"]:
    return slab_flux(element_conductivity(solid, pore_conductivity), FLUX_STOPPING)
