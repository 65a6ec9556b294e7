"""The closed loop for runs that you make yourself: `Loop`, and its one step, `propose`."""

import warnings
from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from typing import Any

import pandas as pd

from guidejax.errors import InputError, require_count
from guidejax.loop.campaign import Campaign
from guidejax.loop.conclusion import conclude
from guidejax.loop.execution import MAX_REASON, Outcome, outcome_of
from guidejax.loop.job import Job
from guidejax.loop.messages import outlook
from guidejax.loop.planner import Planner
from guidejax.loop.proposal import MAX_BATCH
from guidejax.loop.result import Refinement
from guidejax.problem.dataset import Dataset
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec, Statements
from guidejax.problem.target import Target
from guidejax.runtime.hosts import on_this_host
from guidejax.storage.files import FilePath
from guidejax.surrogates.base import Surrogate

LEAST_STOCK = 32  # A search costs much the same for one design as for this many.


class Loop:
    """Ask for designs, and tell what they gave, in any order and as late as you like.

    Args:
        data: The runs so far, or a `Space` to start from nothing.
        minimise, maximise, min_probability: As for `refine`.
        journal: A file that takes each design as it is asked for, and each run as it is told.
            A `Loop` on the same file, in any process, goes on from there. Several may be open.
        grid: From nothing, the x of all curves or of each by name. By default the first run's.
        fill: The value beyond the ends of an `(x, y)` that stops early, such as 0 after fracture.
    """

    def __init__(
        self,
        data: Dataset | Space,
        target: Target | Spec,
        *,
        minimise: Statements = None,
        maximise: Statements = None,
        min_probability: float | None = None,
        journal: FilePath | None = None,
        space: Space | None = None,
        extrapolate: bool = False,
        surrogate: Surrogate | None = None,
        grid: Any = None,
        fill: float | None = None,
        seed: int = 0,
    ):
        job = Job.of(
            data, target, minimise=minimise, maximise=maximise, min_probability=min_probability,
            space=space, extrapolate=extrapolate, surrogate=surrogate, grid=grid, fill=fill,
            seed=seed,
        )  # fmt: skip
        self._campaign = Campaign(job, journal)
        self._planner = Planner(self._campaign)
        self._runs_at_refit = 0  # How many had been told when the stock last had a fresh model.
        with self._campaign.up_to_date():
            pass  # Another problem's journal is refused now.

    def ask(self, n: int = 1, *, refit: bool = True) -> pd.DataFrame:
        """The next `n` designs to run, away from those still pending. The index numbers the runs.

        A design has a row for each combination of conditions. None repeats a run, so a small,
        discrete space may yield fewer.

        Args:
            refit: First learn from any runs told since the last fit. With False, the last model
                serves if there is one, and designs that it has in stock come at once.
        """
        require_count("n", n, 1, MAX_BATCH)
        planner = self._planner
        with self._campaign.up_to_date():
            runs = len(self._campaign.runs)
        is_stale = refit and runs != self._runs_at_refit
        if is_stale or len(planner.stock) < n:
            with on_this_host():
                if refit or planner.training is None:
                    planner.refit()
                planner.restock(max(n, LEAST_STOCK))
            if refit:
                self._runs_at_refit = runs
        with self._campaign.up_to_date():
            count = sum(len(order.runs) for order in islice(planner.stock, n))
            requests = [planner.hand_out() for _ in range(count)]
        return planner.table([request for request in requests if request is not None])

    def tell(self, run: int, responses: Any = None, *, failure: str | None = None) -> None:
        """Record what a run gave, in any form that `simulate` may return, or why it failed.

        Responses that cannot be used are refused, and the run stays pending. If it gave only some
        of its named responses, tell those, with the reason for the rest as `failure`.

        Args:
            run: Its number, from the index of `ask`'s table.
        """
        if responses is None and not failure:
            raise InputError("Give either the run's responses or failure='the reason'.")
        campaign, reason = self._campaign, str(failure or "")[:MAX_REASON]
        with campaign.up_to_date():
            self._require_open(run)
            if responses is None:
                campaign.record(int(run), Outcome({}, reason))
                return
            given = outcome_of(responses)
            on_grids = campaign.catalogue.on_grids(given)
            usable = campaign.catalogue.screened(on_grids)
            if given.failure or len(usable.responses) < len(given.responses):
                fault = (
                    usable.failure
                    or f"The runs have only {', '.join(campaign.catalogue.responses)}."
                )
                raise InputError(
                    f"Run {run} was not recorded. {fault} Leave out what it did not give, and say "
                    "why with failure='the reason'."
                )
            campaign.record(int(run), on_grids._replace(failure=reason or on_grids.failure))

    def withdraw(self, runs: int | Iterable[int]) -> None:
        """Give up pending runs that will not be made, so that designs near them are offered."""
        numbers = list(runs) if isinstance(runs, Iterable) else [runs]
        with self._campaign.up_to_date():
            for number in numbers:
                self._require_open(number)
            self._campaign.withdraw([int(number) for number in numbers])

    @property
    def pending(self) -> pd.DataFrame:
        """The designs that were asked for and not yet told. The index numbers them."""
        with self._campaign.up_to_date():
            return self._planner.table(list(self._campaign.pending.values()))

    def result(self) -> Refinement:
        """The designs confirmed so far, with all the runs and a model that has learnt from them."""
        with on_this_host():
            return conclude(self._planner)

    def _require_open(self, run: object) -> None:
        if not isinstance(run, Integral) or int(run) not in self._campaign.requests:
            shown = run if isinstance(run, Integral | str) else f"a {type(run).__name__}"
            raise InputError(
                f"A run is named by its number, from the index of ask's table, and {shown} is none."
            )
        if int(run) in self._campaign.ended:
            raise InputError(f"Run {run} has already been told.")


def propose(
    data: Dataset | Space,
    target: Target | Spec,
    n: int,
    *,
    minimise: Statements = None,
    maximise: Statements = None,
    min_probability: float | None = None,
    pending: Any = None,
    space: Space | None = None,
    extrapolate: bool = False,
    surrogate: Surrogate | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The next `n` designs to run, the most valuable first. Add their runs, and call again.

    A design has a row for each combination of conditions. While no design is probable they move
    toward the target. None repeats a run, so a small, discrete space may yield fewer.
    `.attrs["message"]` says what to expect of them.

    Args:
        data: The runs so far, or a `Space` to start from nothing.
        minimise, maximise, min_probability: As for `refine`.
        pending: Designs that are still being run. The new ones keep away from them.
    """
    require_count("n", n, 1, MAX_BATCH)
    job = Job.of(
        data, target, minimise=minimise, maximise=maximise, min_probability=min_probability,
        space=space, extrapolate=extrapolate, surrogate=surrogate, seed=seed,
    )  # fmt: skip
    running = None if pending is None else job.design_space.vectors(pending)
    planner = Planner(Campaign(job, None))
    planner.refit()
    for note in planner.training.notes if planner.training else ():
        warnings.warn(note, stacklevel=2)
    batch = planner.restock(n, running)
    designs = job.runs_of(batch.vectors)
    designs.attrs["message"] = outlook(job, batch, n)
    return designs
