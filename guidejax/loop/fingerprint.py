"""A digest of what a simulator is made of, which is the same in a new process.

An equal digest lets a journal resume at once. A different one proves nothing, since an edit may
leave the curves as they were, so then `require_same_responses` makes a run.
"""

import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from inspect import getattr_static, isroutine
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, LazyImportType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np
import pandas as pd

from guidejax.loop.command import Command

# A function may refer to a huge structure. Past these limits it is not read.
MOST_PARTS = 100_000
MOST_BYTES = 2**24  # Of each file or array.
PLAIN = str, bytes, Number, np.bool_, PurePath, Enum, range, type(None)
WHEREABOUTS = "__module__", "__firstlineno__"  # Moving a class does not change it.
LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    f"{Path(__file__).parents[1]}{os.sep}",
)


def fingerprint(simulate: Callable[..., Any]) -> str:
    """Of the user's own code, and of the values and the further code that it refers to."""
    total, waiting = hashlib.sha256(), [simulate]
    seen: dict[int, Any] = {}  # It holds each part, so that no id is used again.
    for _ in range(MOST_PARTS):
        if not waiting:
            break
        part = waiting.pop()
        if isinstance(part, PLAIN):
            total.update(repr(part).encode())
        elif id(part) not in seen:
            seen[id(part)] = part
            total.update(type(part).__name__.encode())
            with suppress(Exception):  # A user's object may refuse to be looked at.
                waiting += reversed(list(_parts(part)))
    return total.hexdigest()


def _parts(whole: Any) -> Iterator[Any]:
    """The values that make this one what it is, each to be digested in turn."""
    if isinstance(whole, Command):
        yield from (whole.identity, whole.options, *map(_file_digest, whole.files))
    elif isinstance(whole, CodeType):
        yield from (whole.co_code, whole.co_names, whole.co_consts)
    elif isinstance(whole, partial):
        yield from (whole.func, whole.args, whole.keywords)
    elif isinstance(whole, MethodType):
        yield from (whole.__func__, whole.__self__)
    elif isinstance(whole, FunctionType) and _is_own(whole.__code__.co_filename):
        yield from (whole.__code__, whole.__defaults__, whole.__kwdefaults__, *_referred(whole))
    elif isinstance(whole, dict):
        yield from whole.items()
    elif isinstance(whole, list | tuple):
        yield from whole
    elif isinstance(whole, set | frozenset):  # Their order differs between processes.
        yield from sorted(repr(item) for item in whole if isinstance(item, PLAIN))
    elif isinstance(whole, pd.DataFrame | pd.Series):
        yield pd.util.hash_pandas_object(whole).to_numpy()
    elif isinstance(whole, type):
        yield whole.__qualname__
        for base in filter(_is_own_class, whole.__mro__):
            yield {name: v for name, v in vars(base).items() if name not in WHEREABOUTS}
    elif isinstance(whole, np.ndarray | jax.Array):  # Other arrays may have to be computed or read.
        array = np.asarray(whole).flat[: MOST_BYTES // whole.dtype.itemsize]
        yield array.tolist() if array.dtype == object else hashlib.sha256(array.tobytes()).digest()
    elif isinstance(whole, staticmethod | classmethod | property):
        yield whole.fget if isinstance(whole, property) else whole.__func__
    elif _is_own_class(type(whole)) or type(whole).__name__.endswith("Namespace"):
        yield from (type(whole), getattr(whole, "__dict__", None))
    else:  # A library's, which is known by its name and by any function that it wraps.
        # Nothing else is asked of it, since it may pass every question on to another program.
        yield whole.__name__ if isroutine(whole) or isinstance(whole, np.ufunc) else None
        yield getattr_static(whole, "__wrapped__", None)


def _referred(function: FunctionType) -> Iterator[Any]:
    """The values in its closure, the globals that it names, and what it names in own modules."""
    names = dict.fromkeys(_names(function.__code__))
    known_globals = function.__globals__
    values = [_imported(known_globals[name]) for name in names if name in known_globals]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is not yet filled.
            values.append(cell.cell_contents)
    for value in values:  # The list grows with the modules' members.
        if not isinstance(value, ModuleType):
            yield value
        elif _is_own(vars(value).get("__file__")):
            members = (_imported(getattr_static(value, name, None)) for name in names)
            values += [m for m in members if not any(m is known for known in values)]


def _imported(value: Any) -> Any:
    """What a `lazy import` stands for, since the digest comes before the simulator's first run."""
    if isinstance(value, LazyImportType):
        with suppress(Exception):  # It may be installed only where the workers are.
            return value.resolve()
    return value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_own(file: str | None) -> bool:
    """Whether a source file is the user's, and not a library's."""
    return file is not None and not file.startswith((*LIBRARIES, "<frozen"))


def _is_own_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or _is_own(file)


def _file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.sha256(file.read(MOST_BYTES)).digest()
