"""The effective conductivity of images and volumes: batching, and the test for a path across."""

import warnings
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from scipy import ndimage

from guidejax.errors import InputError, require_count
from guidejax.runtime.batching import batch_map
from guidejax.runtime.compiling import jit
from guidejax.runtime.threads import side_by_side
from guidejax.thermal.checks import as_images, require_between, require_shape
from guidejax.thermal.elements import Elements
from guidejax.thermal.fem import heat_flux, map_solves, solve_cell, solve_slab

DIRECTIONS = "kx", "ky", "kz"
TOLERANCE = 1e-4
MAX_ITERATIONS = 5_000
MAX_CONTRAST = 1e4
# The flux converges only as the square root of the energy.
FLUX_TOLERANCE = 1e-7
# The host prepares this many pixels at a time, which bounds the memory.
_PIXELS_A_PASS = 2**22
# A call to the solver takes several images of up to this size, if there are many, to save overhead.
_SMALL_IMAGE, _MANY_PIXELS, _SMALL_IMAGES_A_CALL = 2**15, 2**20, 8

# A conductivity or a tensor, whether each direction converged, and its iterations.
Outcome = tuple[Array, Array, Array]


class Measurement(NamedTuple):
    """Each field ends in an axis of directions: x (along the columns), y and, in a volume, z."""

    conductivity: Float[np.ndarray, "*batch directions"]
    converged: Bool[np.ndarray, "*batch directions"]
    iterations: Int[np.ndarray, "*batch directions"]


class PrincipalAxes(NamedTuple):
    """The conductivities, highest first. `axes[..., i, :]` is the direction (x, y, z) of each."""

    conductivity: Float[np.ndarray, "*batch directions"]
    axes: Float[np.ndarray, "*batch directions directions"]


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
    limits = tolerance, max_iterations
    if _is_traced(images, pore_conductivity):
        return _trace(solve_directions, images, pore_conductivity, dimensions, limits, "(d)")
    result = _measure(_measure_slabs, images, pore_conductivity, dimensions, *limits)
    return _with_warning(result, max_iterations)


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
    limits = tolerance, max_iterations
    if _is_traced(images, pore_conductivity):
        return _trace(_solve_tensor, images, pore_conductivity, dimensions, limits, "(d,d)")
    result = _measure(_measure_cells, images, pore_conductivity, dimensions, *limits)
    return _with_warning(result, max_iterations)


def principal_axes(tensors: ArrayLike) -> PrincipalAxes:
    """The eigenvalues and eigenvectors of what `tensor` gives. A tensor with NaN gives NaN."""
    matrices = np.asarray(tensors, float)
    if matrices.shape[-2:] not in ((2, 2), (3, 3)):
        raise InputError(f"A tensor has the shape (..., 2, 2) or (..., 3, 3): {matrices.shape}.")
    unknown = np.where(np.isfinite(matrices).all(-1).all(-1, keepdims=True), 0, np.nan)
    values, columns = np.linalg.eigh(np.nan_to_num(matrices))
    axes = columns.mT[..., ::-1, :]
    # An axis has no sign of its own, so its largest component is made positive.
    signs = np.sign(np.take_along_axis(axes, np.abs(axes).argmax(-1, keepdims=True), -1))
    values = np.maximum(values[..., ::-1], 0)  # Rounding can take a 0 below it.
    return PrincipalAxes(values + unknown, axes * signs + unknown[..., None])


def measure(
    images: ArrayLike,
    pore_conductivity: float = 0.0,
    *,
    dimensions: int = 2,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Measurement:
    """Like `conductivity`, with the solver's status for each image and direction."""
    limits = tolerance, max_iterations
    return _measure(_measure_slabs, images, pore_conductivity, dimensions, *limits)


def measure_tensor(
    images: ArrayLike,
    pore_conductivity: float = 0.0,
    *,
    dimensions: int = 2,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Measurement:
    """Like `tensor`, with the solver's status for each image and direction."""
    limits = tolerance, max_iterations
    return _measure(_measure_cells, images, pore_conductivity, dimensions, *limits)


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
    _check_settings(pore_conductivity, TOLERANCE, MAX_ITERATIONS)
    fluxes = []
    for direction, view in enumerate(_views(solid[None], pore_conductivity)):
        order = _flow_last(dimensions, direction)
        vectors = np.asarray(_flux(view[0], pore_conductivity))
        # Exchanging two axes again restores them. The parts are then reversed, to start with x.
        fluxes.append(vectors.transpose(*order, dimensions)[..., order[::-1]])
    return np.stack(fluxes)


def solve_directions(local: Elements, tolerance: Any, max_iterations: Any) -> Outcome:
    """kx, ky and any kz, with the solver's status, from the conductivity of each pixel."""

    def solve(view: Elements) -> Outcome:
        return solve_slab(view, tolerance, max_iterations)[:3]

    views = [local.transpose(_flow_last(local.ndim, way)) for way in range(local.ndim)]
    if len(set(local.shape)) == 1:  # One compiled solver then serves every direction.
        return map_solves(solve, jnp.stack(views))
    return jax.tree.map(lambda *parts: jnp.stack(parts), *map(solve, views))


def local_conductivity(solid: Array, pore_conductivity: Any) -> Elements:
    """Each pixel's conductivity, from its share of solid."""
    solid = solid.astype(jnp.result_type(float))
    return solid + (1 - solid) * pore_conductivity


def _is_traced(*values: Any) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def _trace(
    solve: Callable[..., Outcome],
    images: ArrayLike,
    pore_conductivity: Any,
    dimensions: int,
    limits: tuple[float, int],
    result_axes: str,
) -> Array:
    """Solve within the caller's own transformation, where values cannot be checked."""
    solid = jnp.asarray(images, jnp.result_type(float))
    require_shape(solid.shape, dimensions)

    def one(image: Elements) -> Array:
        value, converged, _ = solve(local_conductivity(image, pore_conductivity), *limits)
        return jnp.where(converged, value, jnp.nan)

    return jnp.vectorize(one, signature=f"({','.join('zyx'[-dimensions:])})->{result_axes}")(solid)


def _with_warning(result: Measurement, max_iterations: int) -> np.ndarray:
    if not result.converged.all():
        warnings.warn(
            f"{np.sum(~result.converged)} of {result.converged.size} solves did not converge in "
            f"{max_iterations} iterations and gave NaN. Raise max_iterations or tolerance.",
            RuntimeWarning,
            stacklevel=3,
        )
    return result.conductivity


def _check_settings(pore_conductivity: Any, tolerance: Any, max_iterations: Any) -> None:
    require_count("max_iterations", max_iterations)
    require_between("pore_conductivity", pore_conductivity, 0, MAX_CONTRAST)
    require_between("tolerance", tolerance, 1e-14 if jax.enable_x64.value else 1e-7, 0.1)


def _measure(
    measure_stack: Callable[..., Measurement],
    images: ArrayLike,
    pore_conductivity: float,
    dimensions: int,
    tolerance: float,
    max_iterations: int,
) -> Measurement:
    """Check the input, and measure it in passes of bounded size."""
    solid = as_images(images, dimensions)
    _check_settings(pore_conductivity, tolerance, max_iterations)
    batch, sides = solid.shape[:-dimensions], solid.shape[-dimensions:]
    stack = solid.reshape(-1, *sides)
    settings = np.float64(pore_conductivity), np.float64(tolerance), np.int32(max_iterations)
    size = max(1, _PIXELS_A_PASS // prod(sides))
    parts = [stack[start : start + size] for start in range(0, max(len(stack), 1), size)]
    # Large images go in turn, to bound the memory; small ones would wait on the host's share.
    each = side_by_side if size >= 2 * _SMALL_IMAGES_A_CALL else map
    passes = each(lambda part: measure_stack(part, *settings), parts)
    fields = map(np.concatenate, zip(*passes, strict=True))
    return Measurement(*(field.reshape(*batch, *field.shape[1:]) for field in fields))


def _measure_slabs(stack: np.ndarray, pore_conductivity: Any, *limits: Any) -> Measurement:
    views = _views(stack, pore_conductivity)
    # Views of one shape go as one batch, so that a single image fills several cores.
    batches = [np.concatenate(views)] if len(set(stack.shape[1:])) == 1 else views
    parts = [_solve_batch(solve_slab, batch, pore_conductivity, *limits) for batch in batches]
    fields = map(np.concatenate, zip(*parts, strict=True))
    return Measurement(*(field.reshape(len(views), len(stack)).T for field in fields))


def _measure_cells(stack: np.ndarray, pore_conductivity: Any, *limits: Any) -> Measurement:
    return _solve_batch(solve_cell, stack, pore_conductivity, *limits)


def _solve_batch(solve: Callable[..., Any], batch: np.ndarray, *settings: Any) -> Measurement:
    are_many_and_small = batch.size >= _MANY_PIXELS and prod(batch.shape[1:]) <= _SMALL_IMAGE
    chunk = _SMALL_IMAGES_A_CALL if are_many_and_small else 1
    value, *status = batch_map(_solve_chunk, batch, solve, *settings, chunk=chunk, vectorised=True)
    return Measurement(value.astype(float), *status)


def _solve_chunk(
    chunk: Array, solve: Callable[..., Any], pore_conductivity: Array, *limits: Array
) -> Outcome:
    def one(solid: Array) -> Outcome:
        value, converged, iterations, _ = solve(
            local_conductivity(solid, pore_conductivity), *limits
        )
        return jnp.where(converged.all(), value, jnp.nan), converged, iterations

    return map_solves(one, chunk)


def _solve_tensor(local: Elements, *limits: Any) -> Outcome:
    value, converged, iterations, _ = solve_cell(local, *limits)
    return value, converged.all(), iterations


def _flow_last(dimensions: int, direction: int) -> list[int]:
    """The order of axes that exchanges the last with that of x (0), y (1) or z (2)."""
    order = list(range(dimensions))
    order[-1], order[-1 - direction] = order[-1 - direction], order[-1]
    return order


def _views(stack: np.ndarray, pore_conductivity: Any) -> list[np.ndarray]:
    """The images with the flow along their last axis, for each direction.

    Between insulating pores, solid that does not join the two ends carries no heat and slows the
    solver, so it is left out.
    """
    axes = [-1 - direction for direction in range(stack.ndim - 1)]
    if pore_conductivity != 0 or len(stack) == 0:
        return [stack.swapaxes(axis, -1) for axis in axes]
    # A blank layer parts each image from the next, so that one call labels them all. Pixels that
    # touch at a corner share a node, and so conduct.
    parted = np.concatenate([stack, np.zeros_like(stack[:, :1])], 1)
    labels, count = ndimage.label(parted.reshape(-1, *stack.shape[2:]), np.ones((3,) * len(axes)))
    labels, views = labels.reshape(parted.shape)[:, :-1], []
    for axis in axes:
        joins = np.zeros(count + 1, bool)
        joins[np.intersect1d(labels.take(0, axis), labels.take(-1, axis))] = True
        views.append((stack if joins[1:].all() else stack * joins.take(labels)).swapaxes(axis, -1))
    return views


@jit
def _flux(solid: Array, pore_conductivity: float) -> Float[Array, "*elements axes"]:
    local = local_conductivity(solid, pore_conductivity)
    solution = solve_slab(local, FLUX_TOLERANCE, MAX_ITERATIONS)
    return jnp.where(solution.converged, heat_flux(local, solution.fluctuation), jnp.nan)
