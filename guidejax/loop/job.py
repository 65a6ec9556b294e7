"""What a loop was asked to do, checked before anything is trained or run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError, require_count
from guidejax.loop.grids import Grid, own_curve
from guidejax.loop.screen import Screen
from guidejax.model.preparation import LEAST_DESIGNS
from guidejax.problem.arrays import as_floats, as_grid
from guidejax.problem.dataset import Dataset
from guidejax.problem.responses import UNNAMED
from guidejax.problem.space import Space
from guidejax.problem.target import Target, require_target
from guidejax.surrogates.base import Surrogate

GIVE_GRID = "Give the x at which curves are to be learnt, with --grid (grid= in Python)."


@dataclass(frozen=True, eq=False)
class Job:
    """The statement of a closed loop.

    Attributes:
        start: The runs that it starts from, if any.
        whole_space: The space of those runs, or the one that was given in their place.
        space: Where to search.
        grids: Of the responses whose grid is known before the first run.
        needs_x: The grid was sorted, so a simulator must give x with its values.
    """

    start: Dataset | None
    whole_space: Space
    space: Space
    target: Target
    grids: dict[str, Grid]
    needs_x: bool
    extrapolate: bool
    surrogate: Surrogate | None
    fill: float | None
    seed: int

    @classmethod
    def of(
        cls,
        data: Dataset | Space,
        target: Target,
        *,
        space: Space | None,
        extrapolate: bool,
        surrogate: Surrogate | None,
        seed: int,
        grid: Any = None,
        fill: float | None = None,
    ) -> "Job":
        if not isinstance(data, Dataset | Space):
            raise InputError(
                "The runs must be a Dataset, such as read_dataset's, or a Space to start from "
                f"nothing, not {type(data).__name__}."
            )
        if not isinstance(surrogate, Surrogate | None):
            raise InputError(f"surrogate must be an instance, such as MLP(), not {surrogate!r}.")
        require_count("seed", seed, 0, 2**32 - 1)
        fill = None if fill is None else float(as_floats(fill, "fill"))
        start, whole_space = (None, data) if isinstance(data, Space) else (data, data.space)
        grids, needs_x = _stated_grids(start, grid)
        require_target(target, needs_x).band  # noqa: B018  It may lack its tolerance.
        if space is None and start is not None and start.space.inferred and not can_learn(start):
            raise InputError(
                f"A model needs at least {LEAST_DESIGNS} distinct designs or groups of runs, and "
                "does well from about 100. To have further ones chosen, state the parameters' "
                "ranges."
            )
        space = whole_space.narrow(space)
        space = space.widen() if extrapolate else space
        space.sample(1)  # An empty space is refused here.
        settings = bool(extrapolate), surrogate, fill, int(seed)
        job = cls(start, whole_space, space, target, grids, needs_x, *settings)
        job.screens(grids)  # So is a target that the grid cannot hold.
        return job

    def vectors(self, designs: Sequence[dict[str, Any]]) -> Float[np.ndarray, "n d"]:
        return self.space.vectors(pd.DataFrame(designs, columns=self.space.names))

    def first_grid(self, name: str, values: np.ndarray) -> Grid:
        """The grid of a response that no run has given before: its own x, or the target's."""
        if (curve := own_curve(values)) is not None:
            grid = curve[0]
        elif self.target.grid is None:
            grid = np.arange(values.size, dtype=float)
        else:
            try:
                self.target.contains(values)
            except InputError:
                raise InputError(
                    f"The simulator gave {values.size} value(s) without their x. {GIVE_GRID}"
                ) from None
            grid = self.target.grid
        try:
            self.screens({name: grid})
        except InputError as error:
            raise InputError(f"{error} That grid is the first run's. {GIVE_GRID}") from None
        return grid

    def screens(self, grids: dict[str, Grid]) -> dict[str, Screen]:
        """The checks on each curve."""
        low, high = -np.inf, np.inf
        if self.start is not None and can_learn(self.start):
            seen = [self.start.responses.min(), self.start.responses.max(), *self.target.curve]
            seen += [] if self.fill is None else [self.fill]
            low, high = min(seen), max(seen)
        return {
            name: Screen(grid, low, high, self.fill, self.target.limits(grid).needed)
            for name, grid in grids.items()
            if grid is not None
        }


def can_learn(data: Dataset) -> bool:
    """Whether these runs are enough for a model."""
    return min(len(np.unique(data.groups)), len(data.designs.drop_duplicates())) >= LEAST_DESIGNS


def _stated_grids(start: Dataset | None, grid: Any) -> tuple[dict[str, Grid], bool]:
    """The grids that are known, and whether they had to be sorted."""
    if start is not None and grid is not None:
        raise InputError("grid is for a start from nothing. The runs have a grid of their own.")
    if start is not None:
        return {response.name: response.grid for response in start.layout}, start.reordered
    if grid is None:
        return {}, False
    rising, order = as_grid(grid, np.size(grid), "the curves")
    return {UNNAMED: rising}, bool((np.diff(order) < 0).any())
