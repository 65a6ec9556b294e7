"""Replaying a program that an earlier process traced, in place of tracing it again."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
from jaxtyping import PyTree

from guidejax.runtime.memo import entry_for, memoised


def entry_for_trace(*arguments: PyTree) -> Path | None:
    """The memo's entry for what follows from the arguments, but not from their arrays' values."""
    leaves, structure = jax.tree.flatten(arguments)
    types = [str(_type_of(leaf)) if eqx.is_array(leaf) else leaf for leaf in leaves]
    return entry_for(_nodes(structure), types, jax.default_backend(), jax.enable_x64.value)


def replayed(function: Callable[..., PyTree], name: Any, *arguments: PyTree) -> PyTree:
    """`function(*arguments)` directly under `jit`, from the memo if that is on.

    Args:
        name: Tells the function from all others, with whatever it closes over. It has no arrays.
    """
    if (entry := entry_for_trace(name, arguments)) is None:
        return function(*arguments)
    leaves, structure = jax.tree.flatten(arguments)

    def of_leaves(*leaves: Any) -> PyTree:
        return function(*jax.tree.unflatten(structure, leaves))

    @cache
    def traced() -> jax.export.Exported:
        return jax.export.export(jax.jit(of_leaves))(*map(_type_of, leaves))

    def serialised() -> bytes:
        program = traced()
        try:
            return bytes(program.serialize())
        except TypeError, ValueError:  # JAX stores only some trees, and no network's weights.
            return b""

    for kind in tuple.__subclasses__():
        _register(kind)
    # A new trace is replayed too, so that the next process finds the same program compiled.
    stored = memoised(entry, serialised)
    return (jax.export.deserialize(bytearray(stored)) if stored else traced()).call(*leaves)


def _type_of(leaf: Any) -> jax.ShapeDtypeStruct:
    kind = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)


def _nodes(structure: Any) -> tuple[Any, ...]:
    """Each node's class and static fields."""
    return structure.node_data(), [_nodes(child) for child in structure.children()]


@cache
def _register(kind: type) -> None:
    """Results are named tuples, which JAX stores only under a name that it has been given."""
    if kind.__module__.startswith("guidejax."):
        name = f"{kind.__module__}.{kind.__qualname__}"
        jax.export.register_namedtuple_serialization(kind, serialized_name=name)
