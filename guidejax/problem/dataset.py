"""A table of runs: for each, the design and the curve that it gave."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from guidejax.errors import InputError
from guidejax.problem.arrays import MAX_CURVE_POINTS, as_floats, as_grid
from guidejax.problem.columns import as_frame
from guidejax.problem.inference import infer_space
from guidejax.problem.space import MAX_PARAMETERS, Space

MAX_VALUES = 100_000_000


class Dataset:
    """Runs to learn from.

    Args:
        designs: A DataFrame, or an `(n, d)` array.
        responses: The curves, `(n, k)`.
        grid: Where the curves' points lie; 0, 1, ... by default. It is kept in rising order.
        space: The design space. By default it is inferred: where the runs are.
        groups: A label for each run. Runs that share one stay on the same side of a split. By
            default, identical designs do.
        failed: Designs whose runs gave no curve. `propose` and `refine` steer away from them.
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
        designs = as_frame(designs) if space is None else space.table(designs)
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
        self.designs = self.space.table(designs)
        self.groups = _as_groups(groups, self.space.vectors(self.designs))
        lost = self.space.vectors(self.designs[:0] if failed is None else failed, strict=False)
        self.failed = self.space.frame(lost[np.isfinite(lost).all(1)])
        self.notes = tuple(notes)

    def __len__(self) -> int:
        return len(self.responses)

    def __getitem__(self, rows: Any) -> "Dataset":
        """The runs at a slice, a mask or a list of positions, with the same space and failures."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        designs, responses = self.designs.iloc[rows], self.responses[rows]
        part = Dataset(designs, responses, self.grid, space=self.space, groups=self.groups[rows])
        part.reordered, part.failed = self.reordered, self.failed
        return part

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


def _as_groups(groups: Any, vectors: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " n"]:
    if groups is None:
        return np.unique(vectors, axis=0, return_inverse=True)[1]
    if np.shape(groups) != (len(vectors),):
        raise InputError(f"groups has shape {np.shape(groups)} for {len(vectors)} runs.")
    return pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
