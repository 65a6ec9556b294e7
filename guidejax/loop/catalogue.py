"""The responses that a loop knows of, and how a simulator's answer is matched to them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from guidejax.errors import InputError
from guidejax.loop.execution import Outcome
from guidejax.loop.grids import as_number, on_grid, own_curve
from guidejax.loop.job import Job, can_learn
from guidejax.loop.screen import Screen
from guidejax.problem.checklist import Checklist
from guidejax.problem.responses import UNNAMED, Layout, Response
from guidejax.problem.target import Target

GIVE_GRID = "Give the x at which curves are to be learnt, with --grid (grid= in Python)."

Grids = dict[str, list[float] | None]  # By response. A number has none.


class Catalogue:
    """Those of the starting runs or, in a start from nothing, each as a run first gives it.

    Attributes:
        responses: By name.
        checklist: The spec in their terms; None while one that it names is not known.
    """

    def __init__(self, job: Job):
        self._job = job
        self.responses: dict[str, Response] = {}
        self.checklist: Checklist | None = None
        self._screens: dict[str, Screen] = {}
        self._add([] if job.start is None else list(job.start.layout))

    @property
    def layout(self) -> Layout:
        if self._job.start is not None:
            return self._job.start.layout
        is_lone_curve = list(self.responses) == [UNNAMED] and self.responses[UNNAMED].is_curve
        return Layout(tuple(self.responses.values()), named=not is_lone_curve)

    @property
    def grids(self) -> Grids:
        """As the journal keeps them."""
        return {
            name: None if response.grid is None else response.grid.tolist()
            for name, response in self.responses.items()
        }

    @property
    def axes(self) -> dict[str, list[str]]:
        """The titles that are known, as the journal keeps them."""
        return {name: list(each.axes) for name, each in self.responses.items() if any(each.axes)}

    def on_grids(self, outcome: Outcome) -> Outcome:
        """A simulator's responses on the grids of the runs. Those that the runs lack are dropped.

        In a start from nothing, the first run to give a response sets its grid and its titles.
        """
        given, reason, axes = outcome
        if self._job.start is None:
            new = [name for name in given if name not in self.responses]
            self._add([_titled(self._first_response(name, given[name]), axes) for name in new])
        elif len(given) == 1 and not reason and not self.layout.named:
            given = {UNNAMED: next(iter(given.values()))}  # The runs' lone curve has any name.
        if not reason and (missing := [name for name in self.responses if name not in given]):
            reason = f"The simulator gave ({', '.join(given)}), and not ({', '.join(missing)})."
        known = Outcome(self.known_among(given), reason)
        return known.mapped(lambda name, values: on_grid(values, self.responses[name]))

    def screened(self, outcome: Outcome) -> Outcome:
        """The responses, of those on the grids, that can be learnt from."""
        return outcome.mapped(lambda name, values: self._screens[name](values))

    def known_among(self, given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: given[name] for name in self.responses if name in given}

    def add_recorded(self, grids: Grids, axes: Mapping[str, Sequence[str]]) -> None:
        """Take in the responses that a journal names. A grid that the user states comes first."""
        new = [
            Response(name, None)
            if grid is None
            else self._job.stated_response(name) or Response(name, np.array(grid, float))
            for name, grid in grids.items()
            if name not in self.responses
        ]
        self._add([_titled(response, axes) for response in new])

    def _add(self, responses: list[Response]) -> None:
        if not responses:
            return
        self.responses |= {response.name: response for response in responses}
        layout, self.checklist = self.layout, None
        with suppress(InputError):  # A later run may give the response that is missing.
            self.checklist = self._job.checklist(layout)
        # Until the spec can be read, any point may turn out to matter.
        needed = np.ones(layout.size, bool) if self.checklist is None else self.checklist.needed
        self._screens = {
            each.name: Screen(each.grid, *self._usual_range(each), self._job.fill, needed[place])
            for each, place in zip(layout, layout.slices.values(), strict=True)
        }

    def _usual_range(self, response: Response) -> tuple[float, float]:
        """Of a response's starting runs and its band, or no limits if those runs are too few."""
        job = self._job
        if job.start is None or not can_learn(runs := job.start.only(response.name)):
            return -np.inf, np.inf
        seen = [runs.values.min(), runs.values.max()]
        if response.is_curve:
            band = self._band_of(response.name)
            seen += [] if band is None else list(band.curve)
            seen += [] if job.fill is None else [job.fill]
        return min(seen), max(seen)

    def _band_of(self, name: str) -> Target | None:
        """The band with this name, or else one without a name."""
        return self._job.spec.bands.get(name) or self._job.spec.bands.get(None)

    def _first_response(self, name: str, values: np.ndarray) -> Response:
        """Whether a response is a number or a curve, and on what grid, by its first values."""
        job, stated = self._job, self._job.stated_response(name)
        is_named_as_curve = name in job.spec.bands or (stated and isinstance(job.grid, Mapping))
        if as_number(values) is not None and not is_named_as_curve:
            return Response(name, None)
        return stated or Response(name, _first_grid(name, values, self._band_of(name)))


def _titled(response: Response, axes: Mapping[str, Sequence[str]]) -> Response:
    x_title, y_title = axes.get(response.name, ("", ""))
    return replace(response, axes=(x_title if response.is_curve else "", y_title))


def _first_grid(name: str, values: np.ndarray, band: Target | None) -> np.ndarray:
    """The x that came with the values, or else the band's. It must span the band."""
    if (curve := own_curve(values)) is not None:
        grid = curve[0]
    elif band is not None and _is_on_grid_of(band, values):
        grid = np.arange(values.size, dtype=float) if band.grid is None else band.grid
    else:
        raise InputError(f"The simulator gave {name!r} without its x. {GIVE_GRID}")
    try:
        if band is not None:
            band.limits(grid)
    except InputError as error:
        raise InputError(f"{error} That grid is the first run's. {GIVE_GRID}") from None
    return grid


def _is_on_grid_of(band: Target, values: np.ndarray) -> bool:
    try:
        band.contains(values)
    except InputError:
        return False
    return True
