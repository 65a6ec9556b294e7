"""Genz's separation of variables (Eqs. 13 to 17) in log space, with its exact derivative.

Automatic differentiation would keep every intermediate of the recursion and costs twenty times
the value. The adjoint here keeps only the draws, and recomputes the rest in bulk.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from guidejax.gaussian.cholesky import Factor, pull_back
from guidejax.gaussian.covariance import dot
from guidejax.gaussian.interval import Interval

BLOCK = 12


@jax.custom_jvp
def integrate(
    lower: Float[Array, " k"],
    upper: Float[Array, " k"],
    rows: Float[Array, "r k"],
    factor: Factor,
    shares: Float[Array, "r n"],
    stretch: Float[Array, " n"],
    tilt: Float[Array, " r"],
) -> Float[Array, ""]:
    """The log of the mean, over n points, of the product of conditional masses.

    Args:
        lower, upper: Standardised bounds.
        rows: The pivots' rows of the correlation. Only the derivative looks at them.
        factor: Their factor, held constant.
        shares: Points of the unit cube, one coordinate for each pivot.
        stretch: A factor on the bounds at each point, which makes a scale mixture.
        tilt: The mean with which each pivot's normal is drawn, held constant.
    """
    draws, log_weights = _draw(lower, upper, factor, shares, stretch, tilt)
    if len(factor.order) < len(lower):
        # Given the pivots, the rest count as independent.
        log_mass = Interval.of(*_conditional(lower, upper, factor, draws, stretch)).log_mass
        log_weights += dot(1.0 - factor.is_pivot.astype(log_mass.dtype), log_mass)
    return _log_mean_exp(log_weights)


@integrate.defjvp
def _integrate_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    lower, upper, _, factor, shares, stretch, tilt = primals
    order, loadings, scale, is_pivot = factor
    own = (order[:, None] == jnp.arange(len(lower))).astype(lower.dtype)
    draws, log_weights = _draw(lower, upper, factor, shares, stretch, tilt)
    a, b = _conditional(lower, upper, factor, draws, stretch)
    centre = dot(tilt, own)[:, None]
    interval = Interval.of(a - centre, b - centre)
    if len(order) < len(lower):
        log_weights += dot(1.0 - is_pivot.astype(lower.dtype), interval.log_mass)
    weights = jax.nn.softmax(log_weights)
    weights = jnp.where(weights > 1e-12, weights, 0)
    at_lower, at_upper = interval.densities()
    a_bar, b_bar = -weights * at_lower, weights * at_upper
    shift_bar = -(a_bar + b_bar) / scale[:, None]
    sums = [dot(a_bar, stretch), dot(b_bar, stretch), (a_bar * a + b_bar * b).sum(1)]
    rows_bar = jnp.zeros_like(loadings)
    if len(order):
        a, b = a[order], b[order]
        by_a, by_b = (
            _draw_slope(draws - tilt[:, None], end - tilt[:, None], share)
            for share, end in ((1 - shares, a), (shares, b))
        )
        by_shift = -(by_a + by_b) / scale[order, None]

        def carry_back(carried: Array, direct: Array, slope: Array) -> tuple[Array, Array]:
            return slope * (direct + carried), direct + carried

        backward = loadings[::-1, order[::-1]]
        direct = dot(loadings, shift_bar) - tilt[:, None] * weights
        through, draws_bar = _substitute(backward, carry_back, direct[::-1], by_shift[::-1])
        through, draws_bar = through[::-1], draws_bar[::-1]
        a_bar, b_bar = draws_bar * by_a, draws_bar * by_b
        extra = [dot(a_bar, stretch), dot(b_bar, stretch), (a_bar * a + b_bar * b).sum(1)]
        sums = [total + dot(more, own) for total, more in zip(sums, extra, strict=True)]
        loadings_bar = dot(draws, shift_bar.T) + dot(dot(draws, through.T), own)
        rows_bar = pull_back(factor, loadings_bar, -sums[2] / scale)
    gradients = sums[0] / scale, sums[1] / scale, rows_bar
    change = jnp.array([(g * t).sum() for g, t in zip(gradients, tangents[:3], strict=True)]).sum()
    return _log_mean_exp(log_weights), change


def _draw(
    lower: Array, upper: Array, factor: Factor, shares: Array, stretch: Array, tilt: Array
) -> tuple[Float[Array, "r n"], Float[Array, " n"]]:
    """Each pivot's normal, drawn within its bounds given those before it, and the log weights."""
    order, loadings, scale, _ = factor
    if not len(order):
        return shares, jnp.zeros_like(stretch)

    def draw(shift: Array, *row: Array) -> tuple[Array, Array]:
        low, high, scale, tilt, share = row
        interval = Interval.of(*((end * stretch - shift) / scale - tilt for end in (low, high)))
        point = interval.quantile(share)
        return point + tilt, interval.log_mass - tilt * (point + tilt / 2)

    draws, log_weights = _substitute(
        loadings[:, order].T, draw, lower[order], upper[order], scale[order], tilt, shares
    )
    return draws, dot(jnp.ones_like(tilt), log_weights)


def _draw_slope(draw: Array, end: Array, share: Array) -> Array:
    """A draw moves with an end of its interval by the ratio of the densities there."""
    return jnp.minimum(share * jnp.exp(jnp.clip((draw - end) * (draw + end) / 2, -50, 50)), 1)


def _conditional(
    lower: Array, upper: Array, factor: Factor, draws: Array, stretch: Array
) -> tuple[Float[Array, "k n"], Float[Array, "k n"]]:
    """The bounds on each variable's own normal, given the draws."""
    shift, precision = dot(factor.loadings.T, draws), 1 / factor.scale[:, None]
    a, b = ((end[:, None] * stretch - shift) * precision for end in (lower, upper))
    return a, b


def _substitute(
    matrix: Float[Array, "r r"], step: Callable[..., tuple[Array, Array]], *rows: Array
) -> tuple[Float[Array, "r n"], Float[Array, "r n"]]:
    """Solve `x[i], y[i] = step(matrix[i] @ x, *rows[i])`, for a strictly lower triangle.

    Earlier blocks enter through one matrix product, which spares most of the memory traffic.
    """
    size, points = len(matrix), rows[-1].shape[-1]
    blocks = -(-size // BLOCK)
    height = -(-size // blocks)
    spare = blocks * height - size
    matrix = jnp.pad(matrix, (0, spare)).reshape(blocks, height, -1)
    padded = [jnp.pad(r, [(0, spare)] + [(0, 0)] * (r.ndim - 1), "edge") for r in rows]
    padded = [r.reshape(blocks, height, *r.shape[1:]) for r in padded]

    def solve_block(solved: Array, block: tuple[Any, ...]) -> tuple[Array, Array]:
        start, band, *inputs = block
        corner = jax.lax.dynamic_slice_in_dim(band, start, height, axis=1)

        def solve_row(part: Array, row: tuple[Any, ...]) -> tuple[Array, Array]:
            index, earlier, weights, *own = row
            x, y = step(earlier + dot(weights, part), *own)
            return jax.lax.dynamic_update_index_in_dim(part, x, index, 0), y

        part = jnp.zeros((height, points), band.dtype)
        earlier = dot(band, solved) if blocks > 1 else part
        part, y = jax.lax.scan(solve_row, part, (jnp.arange(height), earlier, corner, *inputs))
        return jax.lax.dynamic_update_slice_in_dim(solved, part, start, 0), y

    blank = jnp.zeros((blocks * height, points), matrix.dtype)
    x, y = jax.lax.scan(solve_block, blank, (height * jnp.arange(blocks), matrix, *padded))
    return x[:size], y.reshape(-1, points)[:size]


def _log_mean_exp(log_weights: Float[Array, " n"]) -> Float[Array, ""]:
    top = log_weights.max()
    return jnp.minimum(top + jnp.log(jnp.exp(log_weights - top).mean()), 0)
