"""A table of runs: for each, the design and the curve that it gave."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from guidejax.errors import InputError
from guidejax.problem.arrays import MAX_CURVE_POINTS, as_floats, as_grid
from guidejax.problem.columns import as_frame, match
from guidejax.problem.inference import infer_space
from guidejax.problem.roles import (
    drop_results,
    few_values,
    few_values_notes,
    find_groups,
    take_groups,
)
from guidejax.problem.space import MAX_PARAMETERS, Space

MAX_VALUES = 100_000_000


class Dataset:
    """Runs to learn from.

    Args:
        designs: A DataFrame, or an `(n, d)` array.
        responses: The curves, `(n, k)`.
        grid: Where the curves' points lie; 0, 1, ... by default. It is kept in rising order.
        space: The design space. By default it is inferred: where the runs are.
        parameters: The columns that can be chosen. By default, and without a `space`, those are
            all but a column of specimens and any that follow from the others.
        groups: A label for each run, or the name of their column. Runs that share one stay on the
            same side of a split. By default a specimen's runs do, or nearly identical designs.
        failed: Designs whose runs gave no curve. The model learns where that happens.
        notes: What a reader understood or left out, in sentences.
    """

    designs: pd.DataFrame
    responses: Float[np.ndarray, "n k"]
    grid: Float[np.ndarray, " k"]
    groups: Int[np.ndarray, " n"]
    failed: pd.DataFrame

    def __init__(
        self,
        designs: Any,
        responses: Any,
        grid: Any = None,
        *,
        space: Space | None = None,
        parameters: Sequence[str] | None = None,
        groups: Any = None,
        failed: Any = None,
        notes: Iterable[str] = (),
    ):
        responses = as_floats(responses, "The responses")
        if responses.ndim != 2 or not responses.size:
            raise InputError(f"The responses must be (runs, points), not {responses.shape}.")
        runs, points = responses.shape
        if not isinstance(space, Space | None):
            raise InputError(f"space must be a Space, not {type(space).__name__}.")
        named = isinstance(designs, pd.DataFrame | Mapping)
        guess = space is None and parameters is None
        designs = as_frame(designs, None if space is None else space.names)
        columns = tuple(designs.columns)
        designs, groups, remarks = take_groups(designs, groups, guess=guess)
        if space is not None:
            designs = space.table(designs)
        elif parameters is not None:
            designs = designs[_chosen_columns(parameters, designs.columns)]
        if len(designs) != runs:
            raise InputError(f"There are {len(designs)} designs but {runs} curves.")
        if points > MAX_CURVE_POINTS or designs.shape[1] > MAX_PARAMETERS:
            raise InputError(
                f"{designs.shape[1]:,} parameters and {points:,} curve points: the limits are "
                f"{MAX_PARAMETERS:,} and {MAX_CURVE_POINTS:,}."
            )
        if responses.size > MAX_VALUES:
            raise InputError(f"The curves hold more than the limit of {MAX_VALUES:,} values.")
        self.grid, order = as_grid(np.arange(points) if grid is None else grid, points, "a curve")
        self.responses = responses[:, order]
        self.reordered = bool((np.diff(order) < 0).any())
        self.space = infer_space(designs) if space is None else space
        if guess:
            designs, dropped = drop_results(self.space.table(designs), responses, named=named)
            self.space = infer_space(designs) if dropped else self.space
            remarks += dropped
            for remark in remarks:
                warnings.warn(remark, stacklevel=2)
        self.designs = self.space.table(designs)
        self.groups = find_groups(groups, self.space, self.designs)
        failed = self.designs[:0] if failed is None else failed
        failed = as_frame(failed, columns if space is None else space.names)
        lost = self.space.vectors(failed, strict=False)
        self.failed = self.space.frame(lost[np.isfinite(lost).all(1)])
        if space is None:
            remarks += few_values_notes(few_values(self.space, self.designs))
        self.notes = (*notes, *remarks)

    def __len__(self) -> int:
        return len(self.responses)

    def __getitem__(self, rows: Any) -> "Dataset":
        """The runs at a slice, a mask or a list of positions, with the same space and failures."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        designs, responses = self.designs.iloc[rows], self.responses[rows]
        part = Dataset(designs, responses, self.grid, space=self.space, groups=self.groups[rows])
        part.reordered, part.failed = self.reordered, self.failed
        return part

    def with_failed(self, lost: Bool[np.ndarray, " n"]) -> "Dataset":
        """The same runs, of which these count as failed."""
        rest = self[~lost]
        failed = [self.space.vectors(designs) for designs in (self.failed, self.designs[lost])]
        rest.failed = self.space.frame(np.vstack(failed))
        return rest

    def extended(
        self, vectors: Float[np.ndarray, "n d"], curves: Float[np.ndarray, "n k"]
    ) -> "Dataset":
        """These runs and then more, where a curve with NaN is a failure. Little is inferred anew:
        runs that crowd toward a target say nothing of where designs may lie."""
        whole = np.isfinite(curves).all(1)
        space = self.space.covering(vectors[whole])
        designs = np.vstack([space.vectors(self.designs), vectors[whole]])
        failed = np.vstack([space.vectors(self.failed), vectors[~whole]])
        _, first, same = np.unique(designs, axis=0, return_index=True, return_inverse=True)
        # A repeat of a design joins that design's group.
        groups = np.append(self.groups, self.groups.max() + 1 + np.arange(whole.sum()))
        groups[len(self) :] = groups[first[same[len(self) :]]]
        grown = Dataset(
            space.frame(designs),
            np.vstack([self.responses, curves[whole]]),
            self.grid,
            space=space,
            groups=groups,
            failed=space.frame(failed),
        )
        grown.reordered = self.reordered
        return grown

    def to_pandas(self) -> pd.DataFrame:
        """The wide table that `read_dataset` reads."""
        return pd.concat([self.designs, curve_table(self.responses, self.grid)], axis=1)

    def __repr__(self) -> str:
        return (
            f"Dataset({len(self):,} runs, {self.designs.shape[1]} parameters, "
            f"{len(self.grid)} points from {self.grid[0]:g} to {self.grid[-1]:g})"
        )


def curve_table(
    curves: Float[np.ndarray, "n k"], grid: Float[np.ndarray, " k"], prefix: str = ""
) -> pd.DataFrame:
    """Curves with the grid as their header."""
    return pd.DataFrame(curves, columns=[f"{prefix}{x:.12g}" for x in grid])


def _chosen_columns(parameters: Sequence[str], columns: pd.Index) -> list[str]:
    chosen = []
    for name in [parameters] if isinstance(parameters, str) else parameters:
        try:
            chosen.append(match(str(name), columns))
        except InputError as error:
            raise InputError(f"Parameter {name!r}: {error}") from None
    return list(dict.fromkeys(chosen))
