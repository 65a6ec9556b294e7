"""What a run gives: curves, each on its own grid, and plain numbers.

A run's responses are kept side by side in one vector of `values`, and the layout says where each
one lies. A lone curve may go without a name, and is then called `y`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from guidejax.errors import InputError
from guidejax.problem.arrays import MAX_CURVE_POINTS, Values, as_floats, as_grid

UNNAMED = "y"
MAX_RESPONSES = 64


@dataclass(frozen=True, eq=False)
class Response:
    """One curve or number.

    Attributes:
        grid: Where a curve's points lie, in rising order; `None` for a number.
        reordered: Whether the grid had to be sorted.
        axes: The titles of x and of the values, with their units, where they are known.
    """

    name: str
    grid: Float[np.ndarray, " k"] | None
    reordered: bool = False
    axes: tuple[str, str] = ("", "")

    @property
    def is_curve(self) -> bool:
        return self.grid is not None

    @property
    def places(self) -> Float[np.ndarray, " k"]:
        """The grid, where a number counts as a curve of one point."""
        return np.zeros(1) if self.grid is None else self.grid

    def shaped(self, values: Float[Values, "*n k"]) -> Float[Values, "..."]:
        """Values as users see them: a number has no axis of points."""
        return values if self.is_curve else values[..., 0]

    def __str__(self) -> str:
        if self.grid is None:
            return "a number"
        return f"{len(self.grid)} points from x = {self.grid[0]:g} to {self.grid[-1]:g}"


@dataclass(frozen=True, eq=False)
class Layout:
    """The responses of a run, in order. Unless they are `named`, there is just one curve."""

    responses: tuple[Response, ...]
    named: bool = True

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(response.name for response in self)

    @property
    def size(self) -> int:
        return sum(len(response.places) for response in self)

    @property
    def slices(self) -> dict[str, slice]:
        """Where each response lies in a run's values."""
        ends = np.cumsum([0, *(len(response.places) for response in self)]).tolist()
        return dict(zip(self.names, map(slice, ends, ends[1:], strict=False), strict=True))

    @property
    def grid(self) -> Any:
        """The lone curve's grid, or each named curve's."""
        if not self.named:
            return self.responses[0].grid
        return {response.name: response.grid for response in self if response.is_curve}

    def __iter__(self) -> Iterator[Response]:
        return iter(self.responses)

    def __getitem__(self, name: str) -> Response:
        if name not in self.names:
            raise InputError(f"{name!r} is not one of the responses, {', '.join(self.names)}.")
        return self.responses[self.names.index(name)]

    def curve(self, name: str | None) -> Response:
        """The curve that a band is meant for. Without a name, there must be only one."""
        if name is not None and not self[name].is_curve:
            raise InputError(
                f"{name!r} is a number. Give its limits as text, such as '{name} <= 1'."
            )
        if len(curves := [r for r in self if r.is_curve and name in (None, r.name)]) != 1:
            raise InputError(
                f"The responses are {', '.join(self.names)}, so a band must name its curve: "
                "Spec(bands={name: target}), or [bands] in a spec file."
            )
        return curves[0]

    def split(self, values: Float[Values, "*n size"]) -> dict[str, Values]:
        """Each response by its name."""
        slices = self.slices
        return {each.name: each.shaped(values[..., slices[each.name]]) for each in self}

    def present(self, values: Float[Values, "*n size"]) -> Any:
        """Values in the form in which users give them: one array, or a mapping by name."""
        return self.split(values) if self.named else values

    def has(self, values: Float[np.ndarray, "n size"]) -> Bool[np.ndarray, "n responses"]:
        """Which runs have which responses whole."""
        return np.stack([np.isfinite(values[:, part]).all(1) for part in self.slices.values()], 1)

    def table(self, values: Float[np.ndarray, "n size"]) -> pd.DataFrame:
        """A column for each number, and for each point of a curve one such as `force_12.5`."""
        columns = []
        for response in self:
            prefix = f"{response.name}_" if self.named else ""
            points = [f"{prefix}{x:.12g}" for x in response.places]
            columns += points if response.is_curve else [response.name]
        return pd.DataFrame(values, columns=columns)

    def __str__(self) -> str:
        if not self.named:
            return f"curves of {self.responses[0]}"
        return "; ".join(
            f"{each.name}, {'a curve of ' if each.is_curve else ''}{each}" for each in self
        )


def lay_out(responses: Any, grid: Any, axes: Any) -> tuple[Layout, Float[np.ndarray, "n size"]]:
    """The layout of a user's responses, and their values, with NaN where a run lacks one."""
    if isinstance(responses, Mapping):
        return _lay_out_named({str(name): each for name, each in responses.items()}, grid, axes)
    curves = as_floats(responses, "The responses")
    if curves.ndim != 2 or not curves.size:
        raise InputError(
            f"The responses must be (runs, points), not {curves.shape}. Numbers go by name, as "
            "in {'mass': numbers}."
        )
    response, values = _sorted(UNNAMED, curves, grid, axes, "a curve")
    return Layout((response,), named=False), values


def _lay_out_named(
    responses: dict[str, Any], grid: Any, axes: Any
) -> tuple[Layout, Float[np.ndarray, "n size"]]:
    if not 0 < len(responses) <= MAX_RESPONSES or not all(map(str.strip, responses)):
        raise InputError(f"Give 1 to {MAX_RESPONSES} responses, each with a name.")
    if not isinstance(axes, Mapping | None):
        raise InputError("With named responses, axes maps each name to (x title, y title).")
    for what, given in (("grid", grid), ("axes", axes)):
        if isinstance(given, Mapping) and (unknown := [n for n in given if n not in responses]):
            raise InputError(
                f"{what} names {unknown[0]!r}, which is not one of the responses, "
                f"{', '.join(responses)}."
            )
    parts = []
    for name, given in responses.items():
        values, titles = _whole_or_lacking(name, given), (axes or {}).get(name)
        if values.ndim == 1:
            parts.append((Response(name, None, axes=_titles(titles)), values[:, None]))
            continue
        if isinstance(grid, Mapping) and name not in grid:
            raise InputError(f"grid has no entry for the curve {name!r}.")
        own = grid[name] if isinstance(grid, Mapping) else grid
        parts.append(_sorted(name, values, own, titles, f"the curve {name!r}"))
    if len({len(values) for _, values in parts}) > 1:
        counts = ", ".join(f"{response.name} has {len(values)}" for response, values in parts)
        raise InputError(f"The responses differ in their number of runs: {counts}.")
    return Layout(tuple(response for response, _ in parts)), np.hstack([v for _, v in parts])


def _whole_or_lacking(name: str, given: Any) -> np.ndarray:
    what = f"The response {name!r}"
    values = as_floats(given, what, missing=True)
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"{what} must be (runs, points) or (runs,), not {values.shape}.")
    gaps = np.isnan(values).reshape(len(values), -1)
    if gaps.all():
        raise InputError(f"{what} is NaN in every run.")
    if (partial := gaps.any(1) & ~gaps.all(1)).any():
        raise InputError(
            f"{what} has NaN at some points of run {partial.argmax()} (counting from 0). Fill "
            "them, or make the whole curve NaN if the run lacks it."
        )
    return values


def _sorted(
    name: str, curves: Float[np.ndarray, "n k"], grid: Any, axes: Any, what: str
) -> tuple[Response, Float[np.ndarray, "n k"]]:
    points = curves.shape[1]
    if points > MAX_CURVE_POINTS:
        raise InputError(f"{points:,} points in {what}: the limit is {MAX_CURVE_POINTS:,}.")
    grid, order = as_grid(np.arange(points) if grid is None else grid, points, what)
    return Response(name, grid, bool((np.diff(order) < 0).any()), _titles(axes)), curves[:, order]


def _titles(axes: Any) -> tuple[str, str]:
    """One title alone is that of the values."""
    if axes is None or isinstance(axes, str):
        return "", axes or ""
    if not (isinstance(axes, tuple | list) and len(axes) == 2):
        raise InputError(f"axes must be (x title, y title), not {axes!r}.")
    return str(axes[0]), str(axes[1])
