"""Trees of registered dataclasses, arrays and plain values, as JSON and named arrays."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from guidejax.errors import InputError

_classes: dict[str, type] = {}


def stored_as[Class: type](name: str) -> Callable[[Class], Class]:
    """Let a dataclass be saved. Its name and its fields' names become part of the file format."""

    def register(cls: Class) -> Class:
        _classes[name] = cls
        return cls

    return register


def flatten(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The JSON form of `tree`. Its arrays are added to `arrays`."""
    if isinstance(tree, np.generic):
        return tree.item()
    if tree is None or isinstance(tree, str | int | float):
        return tree
    if isinstance(tree, tuple | list):
        return [flatten(item, arrays) for item in tree]
    if isinstance(tree, dict):
        return {"items": flatten(list(tree.items()), arrays)}
    if hasattr(tree, "__array__"):
        name = str(len(arrays))
        arrays[name] = np.asarray(tree)
        return {"array": name}
    for name, cls in _classes.items():
        if type(tree) is cls:
            fields = {
                field.name: flatten(getattr(tree, field.name), arrays)
                for field in dataclasses.fields(cls)
            }
            return {"class": name, "fields": fields}
    raise InputError(
        f"This model cannot be saved: it holds a {type(tree).__name__}, which is code and not data."
    )


def unflatten(saved: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `flatten`, with tuples for all sequences."""
    if isinstance(saved, list):
        return tuple(unflatten(item, arrays) for item in saved)
    if not isinstance(saved, dict):
        return saved
    if "items" in saved:
        return dict(unflatten(saved["items"], arrays))
    if "array" in saved:
        return arrays[saved["array"]]
    fields = {name: unflatten(value, arrays) for name, value in saved["fields"].items()}
    return _classes[saved["class"]](**fields)
