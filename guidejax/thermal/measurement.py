"""The effective conductivity of images: checks, batching and the test for a path across."""

import warnings
from numbers import Real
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
from guidejax.thermal.fem import Pixels, conduct, heat_flux

TOLERANCE = 1e-4
MAX_ITERATIONS = 5_000
MAX_SIDE = 4_096
MAX_CONTRAST = 1e4
# Pixels that touch at a corner share a node, and so conduct.
TOUCHING = np.ones((3, 3), bool)
_PIXELS_A_PASS = 2**22


class Measurement(NamedTuple):
    """Each field ends in an axis of two directions: x (along the columns), then y."""

    conductivity: Float[np.ndarray, "*batch 2"]
    converged: Bool[np.ndarray, "*batch 2"]
    iterations: Int[np.ndarray, "*batch 2"]


def conductivity(
    images: ArrayLike,
    pore_conductivity: float = 0.0,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Any:
    """The effective conductivities `(..., 2)`, as kx and ky relative to the solid's.

    It works under `jit`, `vmap` and `grad` (first derivatives). A solve that does not converge
    gives NaN, and outside those transformations also a warning; `measure` gives the details.

    Args:
        images: `(..., rows, columns)`. True is solid, and x runs along the columns. A value
            between 0 and 1 is a pixel's share of solid.
        pore_conductivity: Relative to the solid's; 0 insulates.
        tolerance: The relative error in conductivity at which the solver stops, as estimated.
    """
    if any(isinstance(value, jax.core.Tracer) for value in (images, pore_conductivity)):
        solid = jnp.asarray(images, jnp.result_type(float))
        _check_shape(solid.shape)

        def one(image: Pixels) -> Float[Array, " 2"]:
            value, converged = both_ways(_mix(image, pore_conductivity), tolerance, max_iterations)
            return jnp.where(converged, value, jnp.nan)

        return jnp.vectorize(one, signature="(r,c)->(2)")(solid)
    result = measure(images, pore_conductivity, tolerance=tolerance, max_iterations=max_iterations)
    if not result.converged.all():
        warnings.warn(
            f"{np.sum(~result.converged)} of {result.converged.size} solves did not converge in "
            f"{max_iterations} iterations and gave NaN. Raise max_iterations or tolerance.",
            RuntimeWarning,
            stacklevel=2,
        )
    return result.conductivity


def measure(
    images: ArrayLike,
    pore_conductivity: float = 0.0,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Measurement:
    """Like `conductivity`, with the solver's status for each image and direction."""
    solid = as_images(images)
    _check_settings(pore_conductivity, tolerance, max_iterations)
    stack, shape = solid.reshape(-1, *solid.shape[-2:]), (*solid.shape[:-2], 2)
    if len(stack) == 0:
        return Measurement(np.empty(shape), np.empty(shape, bool), np.empty(shape, int))
    settings = np.float64(pore_conductivity), np.float64(tolerance), np.int32(max_iterations)
    size = max(1, _PIXELS_A_PASS // (solid.shape[-2] * solid.shape[-1]))
    parts = [stack[start : start + size] for start in range(0, len(stack), size)]
    # Large images go in turn, to bound the memory; small ones would wait on the host's share.
    each = side_by_side if size >= 16 else map
    passes = each(lambda part: _measure_stack(part, *settings), parts)
    return Measurement(*(np.concatenate(part).reshape(shape) for part in zip(*passes, strict=True)))


def flux(image: ArrayLike, pore_conductivity: float = 0.0) -> Float[np.ndarray, "2 rows columns 2"]:
    """The heat flux (x and y parts) when heat flows along x, then when it flows along y.

    Solid without pores would carry a flux of 1. y runs down the rows.
    """
    solid = as_images(image)
    if solid.ndim != 2:
        raise InputError(f"flux takes one image (rows, columns), not the shape {solid.shape}.")
    _check_settings(pore_conductivity, TOLERANCE, MAX_ITERATIONS)
    views = _views(solid[None], pore_conductivity)
    along, across = (np.asarray(_flux(view[0], pore_conductivity)) for view in views)
    return np.stack([along, across.swapaxes(0, 1)[..., ::-1]])


def both_ways(
    local: Pixels, tolerance: float, max_iterations: int
) -> tuple[Float[Array, " 2"], Bool[Array, " 2"]]:
    """kx and ky from the pixels' conductivities, and whether each converged."""

    def solve(view: Pixels) -> tuple[Array, Array]:
        return conduct(view, tolerance, max_iterations)[:2]

    if local.shape == local.T.shape:
        return map_solves(solve, jnp.stack([local, local.T]))
    return jax.tree.map(lambda x, y: jnp.stack([x, y]), solve(local), solve(local.T))


def as_images(images: ArrayLike) -> np.ndarray:
    """Check a user's array of images."""
    try:
        solid = np.asarray(images)
    except ValueError as error:
        raise InputError("The images differ in size. Pass them one size at a time.") from error
    if solid.dtype.kind not in "buif":
        raise InputError(
            "Images must be arrays of booleans or numbers. To open a file, use thermal.read_image."
        )
    _check_shape(solid.shape)
    if solid.dtype != bool and not np.all((solid >= 0) & (solid <= 1)):
        raise InputError(
            f"Pixels must lie between 0 (pore) and 1 (solid), but run from {solid.min()} to "
            f"{solid.max()}. Say which are solid, as in `image == 255`."
        )
    return solid


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) < 2 or not all(1 <= side <= MAX_SIDE for side in shape[-2:]):
        raise InputError(
            f"Images must have the shape (..., rows, columns), with 1 to {MAX_SIDE:,} pixels a "
            f"side, not {shape}."
        )


def _check_settings(pore_conductivity: Any, tolerance: Any, max_iterations: Any) -> None:
    require_count("max_iterations", max_iterations)
    require_between("pore_conductivity", pore_conductivity, 0, MAX_CONTRAST)
    require_between("tolerance", tolerance, 1e-14 if jax.enable_x64.value else 1e-7, 0.1)


def require_between(name: str, value: Any, least: float, most: float) -> None:
    """Refuse anything but one number from `least` to `most`."""
    number = isinstance(value, Real) or (isinstance(value, Array | np.ndarray) and not value.ndim)
    if not (number and least <= value <= most):
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")


def _measure_stack(stack: np.ndarray, pore_conductivity: Any, *limits: Any) -> Measurement:
    views = _views(stack, pore_conductivity)
    square = stack.shape[1] == stack.shape[2]
    parts = []
    # Square images send both directions as one batch, so that a single image fills two cores.
    for batch in [np.concatenate(views)] if square else views:
        chunk = 8 if batch.size >= 2**20 and batch[0].size <= 2**15 else 1
        parts.append(
            batch_map(_solve, batch, pore_conductivity, *limits, chunk=chunk, vectorised=True)
        )
    value, converged, iterations = (
        np.concatenate(part).reshape(2, -1).T for part in zip(*parts, strict=True)
    )
    return Measurement(np.where(converged, value.astype(float), np.nan), converged, iterations)


def _views(stack: np.ndarray, pore_conductivity: Any) -> list[np.ndarray]:
    """The images as heat meets them along x, then along y.

    Between insulating pores, solid that does not join the two ends carries no heat and slows the
    solver, so it is left out.
    """
    if pore_conductivity != 0:
        return [stack, stack.swapaxes(1, 2)]
    # A blank row parts each image from the next, so that one call labels them all.
    parted = np.pad(stack, [(0, 0), (0, 1), (0, 0)])
    labels, count = ndimage.label(parted.reshape(-1, stack.shape[2]), TOUCHING)
    labels, views = labels.reshape(parted.shape)[:, :-1], []
    for first, last in (labels[..., 0], labels[..., -1]), (labels[:, 0], labels[:, -1]):
        joins = np.zeros(count + 1, bool)
        joins[np.intersect1d(first, last)] = True
        views.append(stack if joins[1:].all() else stack * joins.take(labels))
    return [views[0], views[1].swapaxes(1, 2)]


def _mix(solid: Array, pore_conductivity: Any) -> Pixels:
    solid = solid.astype(jnp.result_type(float))
    return solid + (1 - solid) * pore_conductivity


def _solve(chunk: Array, pore_conductivity: Array, *limits: Array) -> tuple[Array, Array, Array]:
    return map_solves(lambda solid: conduct(_mix(solid, pore_conductivity), *limits)[:3], chunk)


def map_solves(function: Any, items: Any) -> Any:
    """Map over solves: in turn on a CPU, so that each stays in cache and stops when it is done."""
    if jax.default_backend() == "cpu":
        return jax.lax.map(function, items)
    return jax.vmap(function)(items)


@jit
def _flux(solid: Array, pore_conductivity: float) -> Float[Array, "rows columns 2"]:
    local = _mix(solid, pore_conductivity)
    # The flux converges only as the square root of the energy.
    flow = conduct(local, 1e-7, MAX_ITERATIONS)
    return jnp.where(flow.converged, heat_flux(local, flow.temperature), jnp.nan)
