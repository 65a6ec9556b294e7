"""Forward substitution in which each row passes through a function before the next one uses it."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from guidejax.gaussian.covariance import dot

LEAST_BLOCK_HEIGHT = 8  # A matrix product with fewer rows gains nothing over one row at a time.


def substitute(
    matrix: Float[Array, "r r"], step: Callable[..., tuple[Array, Array]], *inputs: Array
) -> tuple[Float[Array, "r n"], Float[Array, "r n"]]:
    """Solve `x[i], y[i] = step(matrix[i] @ x, *(each[i] for each in inputs))` for x and y.

    The matrix is strictly lower triangular, and the last input has the shape of x. Rows go in
    blocks of about √r, and earlier blocks enter through one matrix product, which spares most of
    the memory traffic.
    """
    size, points = inputs[-1].shape
    blocks = math.ceil(size / max(LEAST_BLOCK_HEIGHT, math.isqrt(size)))
    height = math.ceil(size / blocks)
    spare = blocks * height - size

    def in_blocks(rows: Array) -> Array:
        rows = jnp.pad(rows, [(0, spare)] + [(0, 0)] * (rows.ndim - 1), "edge")
        return rows.reshape(blocks, height, *rows.shape[1:])

    def solve_row(block_x: Array, row: tuple[Any, ...]) -> tuple[Array, Array]:
        index, from_earlier_blocks, coefficients, *row_inputs = row
        x, y = step(from_earlier_blocks + dot(coefficients, block_x), *row_inputs)
        return jax.lax.dynamic_update_index_in_dim(block_x, x, index, 0), y

    def solve_block(x: Array, block: tuple[Any, ...]) -> tuple[Array, Array]:
        start, matrix_rows, *block_inputs = block
        diagonal_block = jax.lax.dynamic_slice_in_dim(matrix_rows, start, height, axis=1)
        zeros = jnp.zeros((height, points), matrix.dtype)
        from_earlier_blocks = dot(matrix_rows, x) if blocks > 1 else zeros
        rows = jnp.arange(height), from_earlier_blocks, diagonal_block, *block_inputs
        block_x, block_y = jax.lax.scan(solve_row, zeros, rows)
        return jax.lax.dynamic_update_slice_in_dim(x, block_x, start, 0), block_y

    padded = jnp.pad(matrix, (0, spare)).reshape(blocks, height, -1)
    x, y = jax.lax.scan(
        solve_block,
        jnp.zeros((blocks * height, points), matrix.dtype),
        (height * jnp.arange(blocks), padded, *map(in_blocks, inputs)),
    )
    return x[:size], y.reshape(-1, points)[:size]
