"""Between a Flax network and its weights, which are trained and stored as a plain dictionary.

The names of a network's attributes are the dictionary's keys, and so part of the file format.
"""

from collections.abc import Hashable
from functools import cache
from typing import Any

from flax import nnx
from jaxtyping import PRNGKeyArray, PyTree


def new_weights(kind: type, settings: Hashable, sizes: Hashable, key: PRNGKeyArray) -> PyTree:
    """The first weights of a network of this class, as a plain nested dictionary."""
    return nnx.to_pure_dict(nnx.state(kind(settings, sizes, nnx.Rngs(key))))


def with_weights(kind: type, settings: Hashable, sizes: Hashable, weights: PyTree) -> Any:
    """The network of this class that has these weights."""
    return nnx.merge(_structure(kind, settings, sizes), weights)


@cache
def _structure(kind: type, settings: Hashable, sizes: Hashable) -> Any:
    return nnx.graphdef(nnx.eval_shape(lambda: kind(settings, sizes, nnx.Rngs(0))))
