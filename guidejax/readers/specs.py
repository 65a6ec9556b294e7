"""A specification, and any parameters, from a TOML file. `docs/specs.md` describes the form."""

import math
import tomllib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from guidejax.errors import InputError
from guidejax.problem.parameters import Integer, Real
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec
from guidejax.problem.target import Target
from guidejax.readers.limits import require_small_file
from guidejax.readers.targets import read_target
from guidejax.storage.files import FilePath
lazy from guidejax.problem.prior import SAVED, prior_from_json

SPEC_KEYS = "require", "bands", "conditions", "scatter", "minimise", "maximise"
SPACE_KEYS = "parameters", "constraints"
STRETCH_KEYS = "from", "to", "lower", "upper"
FILE_KEYS = "file", "tolerance", "x", "y", "branch", "sheet", "lines", "separator", "decimal"
PARAMETER_KEYS = "low", "high", "log", "integer", "choices"


def read_spec(path: FilePath) -> Spec:
    """Read the arguments of a `Spec` from a TOML file."""
    with _contents(path := Path(path)) as contents:
        stated = {key: value for key, value in contents.items() if key in SPEC_KEYS}
        stated["bands"] = _each(contents, "bands", lambda band: _band(band, path.parent))
        stated["scatter"] = _each(contents, "scatter", _deviation)
        return Spec(**stated)


def read_space(path: FilePath) -> Space | None:
    """The `parameters` and `constraints` of a spec file, or `None` if it has none."""
    with _contents(Path(path)) as contents:
        if "constraints" in contents and "parameters" not in contents:
            raise InputError("constraints need [parameters]. Without those, put them in require.")
        parameters = _each(contents, "parameters", _parameter)
        return Space(parameters, contents.get("constraints", ())) if parameters else None


@contextmanager
def _contents(path: Path) -> Iterator[dict[str, Any]]:
    """The file's keys and values. An error in the block gets the file's name."""
    require_small_file(path)
    try:
        contents = _with_keys(tomllib.loads(path.read_text("utf-8-sig")), SPEC_KEYS + SPACE_KEYS)
        for heading, table in contents.items():
            # TOML files a key under the last heading above it.
            if isinstance(table, dict) and (
                misplaced := [k for k in table if _key(k) in SPEC_KEYS]
            ):
                raise InputError(
                    f"{misplaced[0]} stands under [{heading}]. Move it to the top of the file."
                )
        yield contents
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _key(text: str) -> str:
    """The key in lower case and in British spelling."""
    return text.strip().casefold().replace("imize", "imise")


def _with_keys(table: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The table under the usual spelling of its keys, which must be known ones."""
    if unknown := [key for key in table if _key(key) not in known]:
        raise InputError(f"{unknown[0]!r} is not one of the keys, {', '.join(known)}.")
    if len(spelt := {_key(key): value for key, value in table.items()}) < len(table):
        raise InputError(f"one of the keys {', '.join(table)} is given twice.")
    return spelt


def _each(contents: dict[str, Any], key: str, read: Callable[[Any], Any]) -> dict[str, Any]:
    """What `read` makes of each value in the table `[key]`, by name."""
    if not isinstance(table := contents.get(key, {}), dict):
        raise InputError(f"{key} must be a table: [{key}], with a line for each name under it.")
    entries = {}
    for name, value in table.items():
        try:
            entries[name] = read(value)
        except (InputError, TypeError) as error:
            raise InputError(f"[{key}] {name}: {error}") from None
    return entries


def _band(value: Any, folder: Path) -> Target:
    """From a file's name, a file with its options, one stretch or a list of stretches."""
    if isinstance(value, str):
        value = {"file": value}
    if isinstance(value, dict) and "file" in map(_key, value):
        options = _with_keys(value, FILE_KEYS)
        return read_target(folder / options.pop("file"), **options)
    is_many = isinstance(value, list) and all(isinstance(s, list | dict) for s in value)
    return Target.bands(map(_stretch, value if is_many else [value]))


def _stretch(value: Any) -> tuple[float | None, ...]:
    """From, to, lower and upper. TOML has no None, so `nan` in a list stands for it."""
    if isinstance(value, dict):
        value = list(map(_with_keys(value, STRETCH_KEYS).get, STRETCH_KEYS))
    if not isinstance(value, list):
        raise InputError("give stretches such as { from = 1, to = 2, upper = 5 }, or a file.")
    return tuple(None if isinstance(x, float) and math.isnan(x) else x for x in value)


def _deviation(value: Any) -> Any:
    """A table names a distribution. A number or a share is left for `Spec` to check."""
    if not isinstance(value, dict):
        return value
    arguments = dict(value)
    wanted = _key(str(arguments.pop("distribution", "")))
    family = next((name for name in SAVED if name.casefold() == wanted), None)
    if family is None:
        raise InputError(f"distribution must be one of {', '.join(SAVED)}.")
    try:
        return prior_from_json({"family": family, "arguments": arguments})
    except ValueError as error:
        raise InputError(str(error)) from None


def _parameter(value: Any) -> Any:
    """As `Space` takes it. A list of two numbers is a range, and any other list holds choices."""
    if isinstance(value, list):
        is_range = len(value) == 2 and not any(isinstance(x, str | bool) for x in value)
        return tuple(value) if is_range else value
    if not isinstance(value, dict):
        return value
    options = _with_keys(value, PARAMETER_KEYS)
    if "choices" in options:
        return list(options["choices"])
    kind = Integer if options.get("integer") else Real
    return kind(options.get("low"), options.get("high"), bool(options.get("log")))  # type: ignore[arg-type]
