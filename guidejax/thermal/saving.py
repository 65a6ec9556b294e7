"""The files of models and checkpoints, in the library's one archive format.

The networks are stored as bare arrays, since their `Architecture` rebuilds them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from guidejax.storage.archive import read_archive, write_archive
from guidejax.storage.files import FilePath
from guidejax.storage.trees import flatten, unflatten

MODEL, CHECKPOINT = "guidejax thermal model", "guidejax thermal checkpoint"
VERSION = 2


def write(path: FilePath, kind: str, content: dict[str, Any], weights: Any) -> None:
    """Write plain content, and the arrays of a pytree of networks in the order of its leaves."""
    arrays: dict[str, np.ndarray] = {}
    saved = flatten(content | {"weights": jax.tree.leaves(weights)}, arrays)
    write_archive(path, kind, VERSION, saved, arrays)


@contextmanager
def read(path: FilePath, kind: str) -> Iterator[dict[str, Any]]:
    """Yield the content, with its `weights` and `version`. A failure to use it counts as damage."""
    with read_archive(path, kind, VERSION) as (saved, arrays):
        if "items" in saved:  # What `flatten` makes of a dict.
            yield unflatten(saved, arrays) | {"version": VERSION}
            return
        # Format 1 has plain JSON, and names its weights by their paths, in the same order.
        weights = [arrays.pop(name) for name in list(arrays) if name.startswith("weights/")]
        yield saved | arrays | {"weights": weights, "version": 1}


def with_weights(blank: Any, weights: Sequence[np.ndarray]) -> Any:
    """A pytree of networks like `blank`, with the weights that `read` gave."""
    leaves, structure = jax.tree.flatten(blank)
    pairs = list(zip(weights, leaves, strict=True))
    if not all(saved.shape == leaf.shape and np.isfinite(saved).all() for saved, leaf in pairs):
        raise ValueError("its weights have the wrong shape or are not finite")
    return jax.tree.unflatten(structure, [jnp.asarray(saved, leaf.dtype) for saved, leaf in pairs])
