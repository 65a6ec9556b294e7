"""`refine`: propose a batch, run it, refit, and go round until the budget is spent."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd

from guidejax.errors import InputError, require_count
from guidejax.loop.campaign import Campaign
from guidejax.loop.command import Command
from guidejax.loop.execution import Simulator
from guidejax.loop.operator import Operator
from guidejax.loop.proposal import MAX_BATCH, next_batch, search_space
from guidejax.loop.result import Refinement, conclude
from guidejax.loop.screen import Screen
from guidejax.model.fitting import train
from guidejax.problem.arrays import as_floats
from guidejax.problem.dataset import Dataset
from guidejax.problem.space import Space
from guidejax.problem.target import Target
from guidejax.runtime.hosts import on_this_host
from guidejax.runtime.progress import progress
from guidejax.storage.files import FilePath
from guidejax.storage.journal import spare_journal
from guidejax.surrogates.base import Surrogate

MAX_BUDGET = 100_000
ROUNDS = 6
LEAST_BATCH = 4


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
            fails if it raises, gives NaN, or leaves out a point at which the target has a limit.
            `Command` makes one from an outside program.
        budget: The most runs, with failed ones and those already in the journal counted in.
        batch: The runs between two fits; a sixth of the budget by default.
        journal: A file that takes each run as it ends. If it exists, the loop resumes. A
            simulator that has changed must first give one of the journal's curves again.
        executor: Runs a batch side by side. By default the runs go one by one, in this process.
        fill: The value beyond the ends of an `(x, y)` that stops early, such as 0 after fracture.
    """
    _check(simulate, budget, batch, executor, seed)
    batch = batch or int(np.clip(-(-budget // ROUNDS), LEAST_BATCH, MAX_BATCH))
    fill = None if fill is None else float(as_floats(fill, "fill"))
    space = search_space(data, target, space, extrapolate, surrogate)
    simulator = Simulator(simulate, data.grid, data.reordered)
    screen = Screen.of(data, target, fill)
    identity = simulate.identity if isinstance(simulate, Command) else None
    with (
        on_this_host(),
        spare_journal() if journal is None else nullcontext(journal) as path,
        Campaign.open(path, data, screen, identity) as campaign,
        progress("Refining", budget) as advance,
        (operator := Operator(campaign, simulator, executor, advance)).on_duty(path),
    ):
        advance(len(campaign.runs))
        if operator.doubted and len(campaign.runs) < budget:
            operator.retry()
        training = train(grown := campaign.data, surrogate, seed)
        while (left := budget - len(campaign.runs)) > 0:
            if operator.doubted:
                # The latest run that worked, and in the space if any did.
                proven = space.contains(grown.designs).argsort(stable=True)[-1]
                operator.check(grown[proven].designs)
                continue
            rng = np.random.default_rng([seed, campaign.entries])
            chosen = next_batch(training.model, grown, target, space, min(batch, left), rng)
            if not len(chosen.vectors):
                break
            operator.run(space.frame(chosen.vectors), chosen.probability.tolist())
            known, grown = len(grown), campaign.data
            if len(grown) > known:
                training = train(grown, surrogate, seed, training)
            else:
                training = training.with_failures(grown)
        settings = {"budget": int(budget), "batch": int(batch), "extrapolate": bool(extrapolate)}
        return conclude(campaign, training.model, target, space, settings | {"seed": int(seed)})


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
