"""A specification, and any parameters, from a TOML file. `docs/specs.md` describes the form."""

import math
import tomllib
from collections.abc import Collection, Iterator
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

KEYS = "require", "bands", "conditions", "scatter", "minimise", "maximise"
SPACE_KEYS = "parameters", "constraints"
STRETCH_KEYS = "from", "to", "lower", "upper"
FILE_KEYS = "file", "tolerance", "x", "y", "branch", "sheet", "lines", "separator", "decimal"


def read_spec(path: FilePath) -> Spec:
    """Read the arguments of a `Spec` from a TOML file."""
    with _contents(path := Path(path)) as contents:
        stated = {key: value for key, value in contents.items() if key in KEYS}
        for key, read in (
            ("bands", lambda band: _band(band, path.parent)),
            ("scatter", _deviation),
        ):
            stated[key] = _each(contents, key, read)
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
    require_small_file(path)
    try:
        contents = _with_keys(tomllib.loads(path.read_text("utf-8-sig")), KEYS + SPACE_KEYS)
        for table, entries in contents.items():
            # TOML files a key under the last heading above it.
            if isinstance(entries, dict) and (lost := [k for k in entries if _key(k) in KEYS]):
                raise InputError(
                    f"{lost[0]} stands under [{table}]. Move it to the top of the file."
                )
        yield contents
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _key(text: str) -> str:
    return text.strip().casefold().replace("imize", "imise")


def _with_keys(table: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    if unknown := [key for key in table if _key(key) not in known]:
        raise InputError(f"{unknown[0]!r} is not one of the keys, {', '.join(known)}.")
    if len(spelt := {_key(key): value for key, value in table.items()}) < len(table):
        raise InputError(f"one of the keys {', '.join(table)} is given twice.")
    return spelt


def _each(contents: dict[str, Any], key: str, read: Any) -> dict[str, Any]:
    if not isinstance(table := contents.get(key, {}), dict):
        raise InputError(f"{key} must be a table: [{key}], with a line for each name under it.")
    entries = {}
    for name, statement in table.items():
        try:
            entries[name] = read(statement)
        except (InputError, TypeError) as error:
            raise InputError(f"[{key}] {name}: {error}") from None
    return entries


def _band(statement: Any, folder: Path) -> Target:
    if isinstance(statement, str):
        statement = {"file": statement}
    if isinstance(statement, dict) and "file" in map(_key, statement):
        options = _with_keys(statement, FILE_KEYS)
        return read_target(folder / options.pop("file"), **options)
    is_many = isinstance(statement, list) and all(isinstance(s, list | dict) for s in statement)
    return Target.bands(map(_stretch, statement if is_many else [statement]))


def _stretch(statement: Any) -> tuple[float | None, ...]:
    if isinstance(statement, dict):
        statement = list(map(_with_keys(statement, STRETCH_KEYS).get, STRETCH_KEYS))
    if not isinstance(statement, list):
        raise InputError("give stretches such as { from = 1, to = 2, upper = 5 }, or a file.")
    return tuple(None if isinstance(x, float) and math.isnan(x) else x for x in statement)


def _deviation(statement: Any) -> Any:
    if not isinstance(statement, dict):
        return statement
    from guidejax.problem.prior import SAVED, prior_from_json

    arguments = dict(statement)
    family = {name.casefold(): name for name in SAVED}.get(
        _key(str(arguments.pop("distribution", "")))
    )
    if family is None:
        raise InputError(f"distribution must be one of {', '.join(SAVED)}.")
    try:
        return prior_from_json({"family": family, "arguments": arguments})
    except ValueError as error:
        raise InputError(str(error)) from None


def _parameter(statement: Any) -> Any:
    if isinstance(statement, list):
        is_range = len(statement) == 2 and not any(isinstance(x, str | bool) for x in statement)
        return tuple(statement) if is_range else statement
    if not isinstance(statement, dict):
        return statement
    options = _with_keys(statement, ("low", "high", "log", "integer", "choices"))
    if "choices" in options:
        return list(options["choices"])
    kind = Integer if options.get("integer") else Real
    return kind(options.get("low"), options.get("high"), bool(options.get("log")))  # type: ignore[arg-type]
