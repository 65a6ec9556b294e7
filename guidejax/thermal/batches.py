"""Measuring many images from the host: in passes of bounded size, over all cores."""

from collections.abc import Callable, Iterable
from math import prod
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import ndimage

from guidejax.runtime.batching import batch_map
from guidejax.runtime.threads import side_by_side
from guidejax.thermal.conjugate_gradients import Stopping
from guidejax.thermal.elements import Elements
from guidejax.thermal.fem import Solution, element_conductivity, solve_cell, solve_slab
from guidejax.thermal.mapping import map_images

# The host prepares this many pixels at a time, which bounds the memory.
PIXELS_A_PASS = 2**22
# Passes that hold at least this many images overlap, since their time goes on the host.
IMAGES_FOR_OVERLAP = 16
# A call to the solver takes several small images if there are many pixels in all, to save overhead.
SMALL_IMAGE_PIXELS, MANY_PIXELS, SMALL_IMAGES_A_CALL = 2**15, 2**20, 8

Solver = Callable[[Elements, Stopping], Solution]


class Measurement(NamedTuple):
    """Each field ends in an axis of directions: x (along the columns), y and, in a volume, z."""

    conductivity: Float[np.ndarray, "*batch directions"]
    converged: Bool[np.ndarray, "*batch directions"]
    iterations: Int[np.ndarray, "*batch directions"]


def measure_stack(
    stack: np.ndarray, pore_conductivity: float, stopping: Stopping, *, is_periodic: bool
) -> Measurement:
    """kx, ky and any kz of each image `(n, *sides)`, or its tensor as a periodic cell."""

    def measure_pass(images: np.ndarray) -> Measurement:
        if is_periodic:
            return _solve_each(solve_cell, images, pore_conductivity, stopping)
        return _measure_slabs(images, pore_conductivity, stopping)

    size = max(1, PIXELS_A_PASS // prod(stack.shape[1:]))
    passes = [stack[start : start + size] for start in range(0, max(len(stack), 1), size)]
    run = side_by_side if size >= IMAGES_FOR_OVERLAP else map
    return _concatenate(run(measure_pass, passes))


def slabs_by_direction(stack: np.ndarray, pore_conductivity: float) -> list[np.ndarray]:
    """For x, y and any z, the images with that axis exchanged with the last.

    Between empty pores, solid that does not join the two ends carries no heat and slows the
    solver, so it is left out. An image with no path across then conducts exactly 0.
    """
    axes = [-1 - direction for direction in range(stack.ndim - 1)]
    if pore_conductivity != 0 or len(stack) == 0:
        return [stack.swapaxes(axis, -1) for axis in axes]
    labels, count = _label_solid(stack)
    slabs = []
    for axis in axes:
        joins_ends = np.zeros(count + 1, bool)
        joins_ends[np.intersect1d(labels.take(0, axis), labels.take(-1, axis))] = True
        conducting = stack if joins_ends[1:].all() else stack * joins_ends.take(labels)
        slabs.append(conducting.swapaxes(axis, -1))
    return slabs


def _label_solid(stack: np.ndarray) -> tuple[Int[np.ndarray, "n *sides"], int]:
    """Number the connected pieces of solid from 1, through the whole stack, and count them."""
    # A blank layer parts each image from the next, so that one call labels them all.
    parted = np.concatenate([stack, np.zeros_like(stack[:, :1])], 1)
    # Pixels that touch at a corner share a node, and so conduct.
    neighbours = np.ones((3,) * (stack.ndim - 1))
    labels, count = ndimage.label(parted.reshape(-1, *stack.shape[2:]), neighbours)
    return labels.reshape(parted.shape)[:, :-1], count


def _measure_slabs(stack: np.ndarray, pore_conductivity: float, stopping: Stopping) -> Measurement:
    slabs = slabs_by_direction(stack, pore_conductivity)
    # Slabs of one shape go as one batch, so that a single image fills several cores.
    batches = [np.concatenate(slabs)] if len(set(stack.shape[1:])) == 1 else slabs
    solved = _concatenate(_solve_each(solve_slab, b, pore_conductivity, stopping) for b in batches)
    return Measurement(*(values.reshape(len(slabs), len(stack)).T for values in solved))


def _solve_each(
    solve: Solver, images: np.ndarray, pore_conductivity: float, stopping: Stopping
) -> Measurement:
    are_small = prod(images.shape[1:]) <= SMALL_IMAGE_PIXELS
    chunk = SMALL_IMAGES_A_CALL if are_small and images.size >= MANY_PIXELS else 1
    # As NumPy numbers these are arguments of the compiled code, so new values do not recompile it.
    stopping = Stopping(np.float64(stopping.tolerance), np.int32(stopping.max_iterations))  # type: ignore[arg-type]
    shared = solve, np.float64(pore_conductivity), stopping
    solution = batch_map(_solve_chunk, images, *shared, chunk=chunk, vectorised=True)
    return Measurement(solution.conductivity.astype(float), solution.converged, solution.iterations)


def _solve_chunk(
    chunk: Array, solve: Solver, pore_conductivity: Array, stopping: Stopping
) -> Solution:
    def solve_one(solid: Array) -> Solution:
        solution = solve(element_conductivity(solid, pore_conductivity), stopping)
        known = jnp.where(solution.converged.all(), solution.conductivity, jnp.nan)
        return solution._replace(conductivity=known)

    return map_images(solve_one, chunk)


def _concatenate(parts: Iterable[Measurement]) -> Measurement:
    return Measurement(*map(np.concatenate, zip(*parts, strict=True)))
