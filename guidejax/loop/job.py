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
from guidejax.loop.grids import as_number, own_curve
from guidejax.loop.screen import Screen
from guidejax.model.preparation import LEAST_DESIGNS
from guidejax.problem.arrays import as_floats, as_grid
from guidejax.problem.checklist import Checklist
from guidejax.problem.dataset import Dataset
from guidejax.problem.responses import Layout, Response
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec, Statements, as_spec
from guidejax.problem.target import Target, require_target
from guidejax.surrogates.base import Surrogate

GIVE_GRID = "Give the x at which curves are to be learnt, with --grid (grid= in Python)."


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
    ) -> "Job":
        _check(data, space, min_probability, surrogate, grid, seed)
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
        """A run confirms a design as drawn. Only its yield needs the model's word by default."""
        is_needed = self.spec.scatter and self.spec.has_objectives
        return self.wanted_probability if is_needed else self.min_probability or 0.0

    def checklist(self, layout: Layout) -> Checklist:
        return Checklist(self.spec, self.run_space, layout)

    def vectors(self, runs: Sequence[dict[str, Any]]) -> Float[np.ndarray, "n d"]:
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

    def first_response(self, name: str, values: np.ndarray) -> Response:
        """What a response is, by the first run that gives it in a start from nothing."""
        stated, band = self.stated_response(name), self.spec.bands.get(name)
        is_named_curve = band is not None or (stated and isinstance(self.grid, Mapping))
        if as_number(values) is not None and not is_named_curve:
            return Response(name, None)
        if stated is not None:
            return stated
        band = band or self.spec.bands.get(None)
        if (curve := own_curve(values)) is not None:
            grid = curve[0]
        elif band is not None and _is_on_its_grid(values, band):
            grid = np.arange(values.size, dtype=float) if band.grid is None else band.grid
        else:
            raise InputError(f"The simulator gave {name!r} without its x. {GIVE_GRID}")
        try:
            if band is not None:
                band.limits(grid)
        except InputError as error:
            raise InputError(f"{error} That grid is the first run's. {GIVE_GRID}") from None
        return Response(name, grid)

    def screens(self, layout: Layout, checklist: Checklist | None) -> dict[str, Screen]:
        """The checks on each response. Without a checklist, every point counts as asked for."""
        needed = np.ones(layout.size, bool) if checklist is None else checklist.needed
        return {
            each.name: Screen(each.grid, *self._range(each), self.fill, needed[place])
            for each, place in zip(layout, layout.slices.values(), strict=True)
        }

    @cached_property
    def _any_design(self) -> Float[np.ndarray, "1 designed"]:
        return self.design_space.vectors(self.design_space.sample(1))

    def _range(self, response: Response) -> tuple[float, float]:
        """Of a response's starting runs and its band, or no limits if those runs are too few."""
        if self.start is None or not can_learn(own := self.start.only(response.name)):
            return -np.inf, np.inf
        seen = [own.values.min(), own.values.max()]
        if response.is_curve:
            band = self.spec.bands.get(response.name) or self.spec.bands.get(None)
            seen += [] if band is None else list(band.curve)
            seen += [] if self.fill is None else [self.fill]
        return min(seen), max(seen)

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
            band.band  # noqa: B018  It may lack its tolerance.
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


def _is_on_its_grid(values: np.ndarray, band: Target) -> bool:
    try:
        band.contains(values)
    except InputError:
        return False
    return True


def _check(data: Any, space: Any, least: Any, surrogate: Any, grid: Any, seed: Any) -> None:
    if not isinstance(data, Dataset | Space):
        raise InputError(
            "The runs must be a Dataset, such as read_dataset's, or a Space to start from "
            f"nothing, not {type(data).__name__}."
        )
    if not isinstance(surrogate, Surrogate | None):
        raise InputError(f"surrogate must be an instance, such as MLP(), not {surrogate!r}.")
    if not (least is None or (isinstance(least, Real) and 0 <= float(least) <= 1)):
        raise InputError(f"min_probability must lie from 0 to 1, not be {least!r}.")
    require_count("seed", seed, 0, 2**32 - 1)
    if isinstance(data, Dataset) and grid is not None:
        raise InputError("grid is for a start from nothing. The runs have a grid of their own.")
    if isinstance(data, Dataset) and data.space.inferred and space is None and not can_learn(data):
        raise InputError(
            f"A model needs at least {LEAST_DESIGNS} distinct designs or groups of runs, and does "
            "well from about 100. To have further ones chosen, state the parameters' ranges: "
            "[parameters] in a spec file, or space= in Python."
        )
