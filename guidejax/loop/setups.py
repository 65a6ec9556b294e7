"""A journal's record of what its runs were made with: parameters, grids and simulator."""

from collections.abc import Iterable

from guidejax.storage.journal import Entry

SETUP_KEYS = "parameters", "grids", "axes", "simulator"
KEPT_DIGITS = 10  # So many survive a trip through a CSV file and a spreadsheet.


def mismatch(old: Entry, new: Entry) -> str:
    """Why runs that were made under the `old` setup cannot join those of the `new`, if so."""
    if old["parameters"] != new["parameters"]:
        return _refusal("other parameters", _listed(old["parameters"]), _listed(new["parameters"]))
    if "simulator" in old and "simulator" in new and old["simulator"] != new["simulator"]:
        before, now = _simulator_named(old["simulator"]), _simulator_named(new["simulator"])
        return _refusal("another command", before, now)
    shared = old["grids"].keys() & new["grids"].keys()
    if old["grids"] and new["grids"] and not shared:
        return _refusal("other responses", _listed(old["grids"]), _listed(new["grids"]))
    for name in sorted(shared):
        grids = old["grids"][name], new["grids"][name]
        if grids[0] != grids[1] and as_filed(grids[0] or ()) != as_filed(grids[1] or ()):
            return _refusal("curves on another grid", *map(_grid_named, grids))
    return ""


def as_filed(values: Iterable[float]) -> tuple[str, ...]:
    """Numbers with only the digits that survive a file, so that they can be compared."""
    return tuple(f"{value:.{KEPT_DIGITS}g}" for value in values)


def _refusal(what: str, before: str, now: str) -> str:
    return (
        f"Its runs were made with {what}: {before}, not {now}. Go back to that, or start a new "
        "journal."
    )


def _listed(names: Iterable[str]) -> str:
    return f"({', '.join(names)})"


def _grid_named(grid: list[float] | None) -> str:
    return "one number" if grid is None else f"{len(grid)} points from {grid[0]:g} to {grid[-1]:g}"


def _simulator_named(identity: Entry | None) -> str:
    if identity is None:
        return "a Python function"
    return " with ".join(f"{key} {part!r}" for key, part in identity.items() if part is not None)
