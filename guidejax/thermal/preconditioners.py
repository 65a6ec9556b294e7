"""Inverses of the conduction problem without pores, which precondition the one with them."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from guidejax.thermal.elements import Nodes, Temperature, net_outflow

# Dense transforms cost each node the sum of the sides. Up to this side, by dimensions, they win.
LARGEST_DENSE_SIDE = {2: 160, 3: 80}
# A thinner grid is not halved, since rounding its side would change the problem too much.
THINNEST_HALVED = 16
# Jacobi's damping. For these elements, 8/9 smooths best in two dimensions, and 1 in three.
JACOBI_DAMPING = 0.9


def periodic_inverse(residual: Nodes) -> Nodes:
    """Solve the uniform problem on a periodic cell by Fourier transforms. The mean is 0."""
    *sides, last = residual.shape
    frequencies = [*map(np.fft.fftfreq, sides), np.fft.rfftfreq(last)]
    angles = [2 * np.pi * frequency for frequency in frequencies]
    return jnp.fft.irfftn(jnp.fft.rfftn(residual) * _compliance(angles, residual), residual.shape)


def slab_inverse(residual: Nodes) -> Nodes:
    """Solve the uniform problem with the last axis's ends at 0 and the other faces insulated.

    A small grid is solved exactly. A large one gets a multigrid V-cycle down to a small one.
    """
    sides = [nodes - 1 for nodes in residual.shape]
    if max(sides) <= LARGEST_DENSE_SIDE[len(sides)] or min(sides) < THINNEST_HALVED:
        return _dense_inverse(residual)
    return _v_cycle(residual)


def _dense_inverse(residual: Nodes) -> Nodes:
    """The uniform problem is diagonal in cosines across the flow and sines along it."""
    last = residual.ndim - 1
    modes = [_bar_modes(nodes - 1, axis < last) for axis, nodes in enumerate(residual.shape)]
    vectors, angles = zip(*modes, strict=True)
    amplitudes = _transform(residual, [vector.T for vector in vectors])
    return _transform(amplitudes * _compliance(list(angles), residual), list(vectors))


def _bar_modes(elements: int, insulated: bool) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvectors (columns) of a bar of linear elements, and their angles per element."""
    nodes = np.arange(elements + 1)
    angles = np.pi * (nodes if insulated else nodes[1:-1]) / elements
    vectors = (np.cos if insulated else np.sin)(np.outer(nodes, angles))
    if not insulated:
        vectors[-1] = 0  # Exactly, so that the fixed temperatures never move.
    return vectors / np.sqrt(np.trapezoid(vectors**2, axis=0)), angles


def _compliance(angles: list[np.ndarray], like: Nodes) -> Nodes:
    """One over the eigenvalue of each product of 1-D waves, or 0 for the constant one.

    A wave of angle θ per element has the mass m = (2 + cos θ) / 3 and the stiffness
    s = 4 sin²(θ / 2). A product of such waves has the eigenvalue (∏ m) (∑ s / m).
    """
    masses = [(2 + np.cos(angle)) / 3 for angle in angles]
    ratios = [4 * np.sin(a / 2) ** 2 / mass for a, mass in zip(angles, masses, strict=True)]

    def on_own_axes(factors: list[np.ndarray]) -> tuple[Nodes, ...]:
        return jnp.ix_(*(jnp.asarray(factor, like.dtype) for factor in factors))

    eigenvalues = reduce(jnp.multiply, on_own_axes(masses)) * reduce(jnp.add, on_own_axes(ratios))
    return jnp.where(eigenvalues > 0, 1 / eigenvalues, 0)


def _transform(values: Nodes, matrices: list[np.ndarray]) -> Nodes:
    """Multiply along each axis by its matrix."""
    # Each product takes the last axis and puts it first, so the axes come back to their order.
    for matrix in reversed(matrices):
        factor = jnp.asarray(matrix, values.dtype)
        values = jnp.tensordot(factor, values, (1, values.ndim - 1), precision="highest")
    return values


def _v_cycle(residual: Nodes) -> Nodes:
    """Smooth, correct on a grid of half the side, and smooth again. The map is symmetric."""
    shape, dimensions = residual.shape, residual.ndim
    # With an odd side, the coarse grid overhangs an insulated face and stops short of a fixed one.
    coarse_shape = (*(nodes // 2 + 1 for nodes in shape[:-1]), (shape[-1] + 1) // 2)
    uniform = jnp.pad(jnp.ones([nodes - 1 for nodes in shape], residual.dtype), 1)
    diagonal = dimensions * 2 * (2 / 3) ** (dimensions - 1)  # The stiffness matrix's, inside.
    # It is 0 on the two fixed faces, so that they never move.
    relaxation = jnp.pad(jnp.full(shape[-1] - 2, JACOBI_DAMPING / diagonal, residual.dtype), 1)

    def residual_after(guess: Nodes) -> Nodes:
        padded = jax.lax.optimization_barrier(jnp.pad(guess, 1))
        return residual - net_outflow(uniform, Temperature(padded))

    guess = relaxation * residual
    coarse = _restrict(residual_after(guess), coarse_shape)
    # An element of twice the side is 2^(d − 2) times as stiff.
    correction = slab_inverse(coarse) / 2 ** (dimensions - 2)
    guess = guess + (relaxation > 0) * _interpolate(correction, shape)
    return guess + relaxation * residual_after(guess)


def _interpolate(coarse: Nodes, shape: tuple[int, ...]) -> Nodes:
    """Linear interpolation onto the grid of half the spacing."""
    for axis in reversed(range(coarse.ndim)):
        following = jax.lax.slice_in_dim(_pad_axis(coarse, axis, 0, 1), 1, None, axis=axis)
        pairs = jnp.stack([coarse, (coarse + following) / 2], axis + 1)
        interleaved = jax.lax.optimization_barrier(jax.lax.collapse(pairs, axis, axis + 2))
        coarse = jax.lax.slice_in_dim(interleaved, 0, shape[axis], axis=axis)
    return coarse


def _restrict(fine: Nodes, shape: tuple[int, ...]) -> Nodes:
    """The transpose of `_interpolate`, written out since autodiff's is several times slower."""
    for axis, nodes in enumerate(shape):
        padded = jax.lax.optimization_barrier(_pad_axis(fine, axis, 1, 2))
        before, at, after = (
            jax.lax.slice_in_dim(padded, start, start + 2 * nodes - 1, 2, axis)
            for start in range(3)
        )
        fine = at + (before + after) / 2
    return fine


def _pad_axis(values: Nodes, axis: int, before: int, after: int) -> Nodes:
    return jnp.pad(values, [(before, after) if a == axis else (0, 0) for a in range(values.ndim)])
