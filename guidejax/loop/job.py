"""What a loop was asked to do, checked before anything is trained or run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from guidejax.errors import InputError, require_count
from guidejax.inverse.solving import LEAST_WITH_OBJECTIVE
from guidejax.model.learnable import LEAST_DESIGNS
from guidejax.problem.arrays import as_floats, as_grid
from guidejax.problem.checklist import Checklist
from guidejax.problem.dataset import Dataset
from guidejax.problem.responses import Layout, Response
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec, Statements, as_spec
from guidejax.problem.target import Target, require_target
from guidejax.surrogates.base import Surrogate

MAX_SEED = 2**32 - 1


@dataclass(frozen=True, eq=False)
class Job:
    """The statement of a closed loop. A design is run once at each combination of conditions.

    Attributes:
        start: The runs that it starts from, if any.
        run_space: The space of those runs, or the one that was given in their place.
        space: Where to search. Like `run_space`, it has the conditions among its parameters.
        target: As it was given. `spec` is the same with the call's objectives.
        grid: In a start from nothing, the x of all curves or of each by name, if it was given.
    """

    start: Dataset | None
    run_space: Space
    space: Space
    target: Target | Spec
    spec: Spec
    min_probability: float | None
    extrapolate: bool
    surrogate: Surrogate | None
    grid: Any
    fill: float | None
    seed: int

    @classmethod
    def of(
        cls,
        data: Dataset | Space,
        target: Target | Spec,
        *,
        minimise: Statements = None,
        maximise: Statements = None,
        min_probability: float | None = None,
        space: Space | None = None,
        extrapolate: bool = False,
        surrogate: Surrogate | None = None,
        grid: Any = None,
        fill: float | None = None,
        seed: int = 0,
    ) -> Job:
        _check_arguments(data, space, min_probability, surrogate, grid, seed)
        spec = as_spec(target).amended(minimise=minimise, maximise=maximise)
        start = None if isinstance(data, Space) else data
        run_space = with_conditions(data, spec) if isinstance(data, Space) else data.space
        space = run_space.narrow(space)
        job = cls(
            start=start,
            run_space=run_space,
            space=space.widen() if extrapolate else space,
            target=target,
            spec=spec,
            min_probability=None if min_probability is None else float(min_probability),
            extrapolate=bool(extrapolate),
            surrogate=surrogate,
            grid=grid,
            fill=None if fill is None else float(as_floats(fill, "fill")),
            seed=int(seed),
        )
        job._check_spec()
        job.design_space.sample(1)  # An empty space is refused here.
        return job

    @cached_property
    def design_space(self) -> Space:
        """Where to search, without the conditions."""
        return self.space.without(*self.spec.conditions)

    @cached_property
    def runs_a_design(self) -> int:
        return len(self.spec.combinations)

    @property
    def wanted_probability(self) -> float:
        """How probable a design must be to count as the best for an objective."""
        return LEAST_WITH_OBJECTIVE if self.min_probability is None else self.min_probability

    @property
    def least_returned(self) -> float:
        """The probability that a confirmed design needs in order to be returned.

        By default a run is proof enough. But under scatter, the best design for an objective would
        be one that only just passes as drawn, and has a poor yield.
        """
        is_needed = self.spec.scatter and self.spec.has_objectives
        return self.wanted_probability if is_needed else self.min_probability or 0.0

    def checklist(self, layout: Layout) -> Checklist:
        """The spec in terms of these responses. A name that they lack is refused."""
        return Checklist(self.spec, self.run_space, layout)

    def vectors(self, runs: Sequence[dict[str, Any]]) -> Float[np.ndarray, "n d"]:
        """Each run's parameters and conditions as numbers."""
        return self.space.vectors(pd.DataFrame(runs, columns=self.space.names))

    def runs_of(self, designs: Float[np.ndarray, "n designed"]) -> pd.DataFrame:
        """Each design at every combination of the conditions, design after design."""
        return self.space.table(self.spec.runs(self.design_space.frame(designs)))

    def split(
        self, vectors: Float[np.ndarray, "n d"]
    ) -> tuple[Float[np.ndarray, "n designed"], Int[np.ndarray, " n"]]:
        """Each run's design, and its combination of conditions, or −1 if the spec lacks that."""
        is_condition = np.isin(self.space.names, list(self.spec.conditions))
        wanted = self.space.vectors(self.runs_of(self._any_design))[:, is_condition]
        is_same = np.isclose(vectors[:, None, is_condition], wanted, atol=0).all(-1)
        return vectors[:, ~is_condition], np.where(is_same.any(1), is_same.argmax(1), -1)

    def stated_response(self, name: str) -> Response | None:
        """A curve, if `grid` says where its points are to lie."""
        grid = self.grid.get(name) if isinstance(self.grid, Mapping) else self.grid
        if grid is None:
            return None
        rising, order = as_grid(grid, np.size(grid), "the curves")
        return Response(name, rising, reordered=bool((np.diff(order) < 0).any()))

    @cached_property
    def _any_design(self) -> Float[np.ndarray, "1 designed"]:
        return self.design_space.vectors(self.design_space.sample(1))

    def _check_spec(self) -> None:
        """From nothing, the names of responses can be checked only once a run has given them."""
        if self.start is not None:
            self.checklist(self.start.layout)
            return
        if not (self.spec.require or self.spec.bands or self.spec.has_objectives):
            raise InputError("The spec asks for nothing. Give it a requirement or an objective.")
        if unknown := [name for name in self.spec.scatter if name not in self.space.names]:
            raise InputError(f"scatter: {unknown[0]!r} is not one of the parameters.")
        for name in self.grid if isinstance(self.grid, Mapping) else [""]:
            self.stated_response(name)
        for name, band in self.spec.bands.items():
            band.band  # noqa: B018  This refuses a band that lacks its tolerance.
            if (stated := self.stated_response(name)) is not None:
                require_target(band, stated.reordered).limits(stated.places)


def with_conditions(space: Space, spec: Spec) -> Space:
    """The space with any conditions that it lacks, each as a choice among its values."""
    missing = {name: values for name, values in spec.conditions.items() if name not in space.names}
    if not missing:
        return space
    return space.replace(parameters=space.parameters | Space(missing).parameters)


def can_learn(data: Dataset) -> bool:
    """Whether every response has runs enough for a model."""
    has = data.layout.has(data.values)
    return all(
        min(len(np.unique(data.groups[rows])), len(data.designs[rows].drop_duplicates()))
        >= LEAST_DESIGNS
        for rows in has.T
    )


def _check_arguments(
    data: Any, space: Any, probability: Any, surrogate: Any, grid: Any, seed: Any
) -> None:
    if not isinstance(data, Dataset | Space):
        raise InputError(
            "The runs must be a Dataset, such as read_dataset's, or a Space to start from "
            f"nothing, not {type(data).__name__}."
        )
    if not isinstance(surrogate, Surrogate | None):
        raise InputError(f"surrogate must be an instance, such as MLP(), not {surrogate!r}.")
    if not (
        probability is None or (isinstance(probability, Real) and 0 <= float(probability) <= 1)
    ):
        raise InputError(f"min_probability must lie from 0 to 1, not be {probability!r}.")
    require_count("seed", seed, 0, MAX_SEED)
    if isinstance(data, Dataset) and grid is not None:
        raise InputError("grid is for a start from nothing. The runs have a grid of their own.")
    if isinstance(data, Dataset) and data.space.inferred and space is None and not can_learn(data):
        raise InputError(
            f"A model needs at least {LEAST_DESIGNS} distinct designs or groups of runs, and does "
            "well from about 100. To have further ones chosen, state the parameters' ranges: "
            "[parameters] in a spec file, or space= in Python."
        )
