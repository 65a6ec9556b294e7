"""Dense layers as plain dictionaries, in the form that Flax gives them.

The default surrogates are built from these, since importing Flax would add most of a second to
every command that loads a model.
"""

from collections.abc import Iterator
from itertools import count

import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer, zeros
from jaxtyping import Array, Float, PRNGKeyArray

Layer = dict[str, Array]
Layers = dict[int, Layer]


def key_stream(key: PRNGKeyArray) -> Iterator[PRNGKeyArray]:
    return (jax.random.fold_in(key, index) for index in count())


def new_layer(
    keys: Iterator[PRNGKeyArray],
    inputs: int,
    outputs: int,
    kernel: Initializer,
    bias: Initializer = zeros,
) -> Layer:
    return {
        "kernel": kernel(next(keys), (inputs, outputs), jnp.float32),
        "bias": bias(next(keys), (outputs,), jnp.float32),
    }


def linear(layer: Layer, x: Float[Array, "*n inputs"]) -> Float[Array, "*n outputs"]:
    return jnp.matmul(x, layer["kernel"]) + layer["bias"]


def perceptron(layers: Layers, x: Float[Array, "*n inputs"]) -> Float[Array, "*n outputs"]:
    """Each layer in turn, with a SiLU after it."""
    for index in range(len(layers)):
        x = jax.nn.silu(linear(layers[index], x))
    return x
