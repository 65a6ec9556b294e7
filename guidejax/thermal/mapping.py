"""Mapping over images inside compiled code."""

from collections.abc import Callable

import jax
from jaxtyping import PyTree

from guidejax.runtime.control import on_accelerator


def map_images(function: Callable[[PyTree], PyTree], items: PyTree) -> PyTree:
    """`function` for each item along the leading axis, where one item is an image's worth of work.

    A CPU takes them in turn, so that each stays in cache and each solve stops when it is done. An
    accelerator takes them all at once.
    """
    return jax.vmap(function)(items) if on_accelerator() else jax.lax.map(function, items)
