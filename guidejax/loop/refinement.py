"""`refine`: propose a batch, run it, refit, and go round until the budget is spent."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from guidejax.errors import InputError, require_count
from guidejax.loop.campaign import Campaign, Run
from guidejax.loop.command import Command
from guidejax.loop.execution import Outcome, Simulator, run_batch
from guidejax.loop.proposal import MAX_BATCH, next_batch, search_space
from guidejax.loop.result import Refinement, conclude
from guidejax.model.fitting import train
from guidejax.problem.arrays import as_floats
from guidejax.problem.dataset import Dataset
from guidejax.problem.space import Space
from guidejax.problem.target import Target
from guidejax.runtime.hosts import on_this_host
from guidejax.runtime.progress import progress
from guidejax.storage.files import FilePath
from guidejax.surrogates.base import Surrogate

MAX_BUDGET = 100_000
ROUNDS = 6
LEAST_BATCH = 4
# Failures in a row that cast doubt on the simulator: before it has ever worked, and after.
FIRST_PATIENCE, PATIENCE = 3, 8


def refine(
    data: Dataset,
    target: Target,
    simulate: Callable[[pd.Series], Any],
    *,
    budget: int,
    batch: int | None = None,
    space: Space | None = None,
    extrapolate: bool = False,
    journal: FilePath | None = None,
    executor: Executor | None = None,
    surrogate: Surrogate | None = None,
    fill: float | None = None,
    seed: int = 0,
) -> Refinement:
    """Spend `budget` runs of a simulator on the target, and return the designs that it confirmed.

    Args:
        simulate: From one design, as a Series, to its curve on `data.grid`, or to `(x, y)`. A run
            fails if it raises or gives NaN. `Command` makes one from an outside program.
        budget: The most runs, with failed ones and those already in the journal counted in.
        batch: The runs between two fits; a sixth of the budget by default.
        journal: A file that takes each run as it ends. If it exists, the loop resumes.
        executor: Runs a batch side by side. By default the runs go one by one, in this process.
        fill: The value beyond the ends of an `(x, y)` that stops early, such as 0 after fracture.
    """
    _check(simulate, budget, batch, executor, seed)
    batch = batch or int(np.clip(-(-budget // ROUNDS), LEAST_BATCH, MAX_BATCH))
    fill = None if fill is None else float(as_floats(fill, "fill"))
    space = search_space(data, target, space, extrapolate, surrogate)
    simulator = Simulator(simulate, data.grid, data.reordered, fill)
    identity = simulate.identity if isinstance(simulate, Command) else None
    with (
        on_this_host(),
        Campaign.open(journal, data, identity) as campaign,
        progress("Refining", budget) as advance,
    ):
        advance(len(campaign.runs))
        operator = _Operator(campaign, simulator, executor, advance)
        training = train(grown := campaign.data, surrogate, seed)
        while (left := budget - len(campaign.runs)) > 0:
            rng = np.random.default_rng([seed, len(campaign.runs)])
            chosen = next_batch(training.model, grown, target, space, min(batch, left), rng)
            if not len(chosen.vectors):
                break
            operator.run(space.frame(chosen.vectors), chosen.probability.tolist())
            if operator.in_doubt() and len(campaign.runs) < budget:
                operator.check_simulator(grown, target)
            known, grown = len(grown), campaign.data
            if len(grown) > known:
                training = train(grown, surrogate, seed, training)
        settings = {"budget": int(budget), "batch": int(batch), "extrapolate": bool(extrapolate)}
        return conclude(campaign, training.model, target, space, settings | {"seed": int(seed)})


@dataclass
class _Operator:
    """Puts designs through the simulator, and tells a bad design from a broken simulator."""

    campaign: Campaign
    simulator: Simulator
    executor: Executor | None
    advance: Callable[[float], None]

    def run(self, designs: pd.DataFrame, claims: list[float] | list[None]) -> None:
        runs, rows = self.campaign.runs, designs.to_dict("records")
        number = runs[-1].round + 1 if runs else 1

        def record(index: int, outcome: Outcome) -> None:
            self.campaign.record(Run(number, rows[index], claims[index], outcome))
            self.advance(1)

        run_batch(self.simulator, designs, self.executor, record, self.in_doubt)

    def in_doubt(self) -> bool:
        failing = self.campaign.failing
        return failing >= (FIRST_PATIENCE if failing == len(self.campaign.runs) else PATIENCE)

    def check_simulator(self, data: Dataset, target: Target) -> None:
        """Rerun a design that is known to give a curve."""
        nearest = target.on(data.grid).miss(data.responses).max(1).argmin()
        self.run(data.designs.iloc[[nearest]], [None])
        if failing := self.campaign.failing:
            failure = self.campaign.runs[-1].outcome.failure
            self.campaign.record_outage(failure)
            raise InputError(
                f"The simulator failed {failing} times in a row, last on a design that is known to "
                f"work, so those runs do not count. Mend it and start again. The cause: {failure}"
            )


def _check(simulate: Any, budget: Any, batch: Any, executor: Any, seed: Any) -> None:
    if not callable(simulate):
        raise InputError(
            f"simulate must be a function of one design, or a Command, not {simulate!r}."
        )
    require_count("budget", budget, 1, MAX_BUDGET)
    require_count("batch", 1 if batch is None else batch, 1, MAX_BATCH)
    require_count("seed", seed, 0, 2**32 - 1)
    if not isinstance(executor, Executor | None):
        raise InputError(
            "executor must be a concurrent.futures.Executor, such as Dask's "
            f"client.get_executor(), not a {type(executor).__name__}."
        )
