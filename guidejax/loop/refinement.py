"""`refine`: choose designs, run them, refit, and go round until the budget is spent."""

from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

from guidejax.errors import InputError, require_count
from guidejax.loop.campaign import Campaign
from guidejax.loop.command import Command
from guidejax.loop.conclusion import conclude
from guidejax.loop.dask_workers import DaskWorkers, is_dask
from guidejax.loop.execution import Simulate
from guidejax.loop.job import Job
from guidejax.loop.pace import Pace
from guidejax.loop.planner import Planner
from guidejax.loop.proposal import MAX_BATCH
from guidejax.loop.result import Refinement
from guidejax.loop.runner import Runner
from guidejax.loop.scheduler import Scheduler
from guidejax.loop.workers import Workers
from guidejax.model.learnable import LEAST_DESIGNS
from guidejax.problem.dataset import Dataset
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec, Statements
from guidejax.problem.target import Target
from guidejax.runtime.hosts import on_this_host
from guidejax.runtime.progress import progress
from guidejax.storage.files import FilePath
from guidejax.storage.journal import spare_journal
from guidejax.surrogates.base import Surrogate

MAX_BUDGET = 100_000


def refine(
    data: Dataset | Space,
    target: Target | Spec,
    simulate: Simulate,
    *,
    budget: int,
    batch: int | None = None,
    minimise: Statements = None,
    maximise: Statements = None,
    min_probability: float | None = None,
    space: Space | None = None,
    extrapolate: bool = False,
    journal: FilePath | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    overlap: bool | None = None,
    surrogate: Surrogate | None = None,
    grid: Any = None,
    fill: float | None = None,
    seed: int = 0,
) -> Refinement:
    """Spend `budget` runs of a simulator on the target, and return the designs that it confirmed.

    Args:
        data: The runs so far, or a `Space` to start from nothing.
        simulate: From one design, as a Series, to its curve on the runs' grid, or to `(x, y)`, or
            to a mapping from names to such curves and to numbers. It is called for each of a
            spec's conditions, which the Series holds too. A run fails if it raises, and lacks a
            response that is NaN or leaves out a point at which the target has a limit. `Command`
            makes one from an outside program.
        budget: The most runs, with failed ones and those already in the journal counted in.
        batch: The runs between two fits. By default it is a sixth of the budget, and less while
            the model has few runs.
        minimise, maximise: Objectives, which replace a spec's own. With one, the best design comes
            first. With more, the designs along their trade-off are returned.
        min_probability: Return only designs to which the final model gives this much. With an
            objective, the loop seeks the best that reach it, or by default 0.9. That default also
            limits what is returned under scatter, since no run can confirm a yield.
        journal: A file that takes each run as it ends. If it exists, the loop resumes. A
            simulator that has changed must first give one of the journal's curves again.
        executor: Makes runs side by side. By default they go one by one, in this process.
        workers: The runs that the executor is given at a time. By default it is asked.
        overlap: True hands each free worker a design at once, and refits while they run. False
            waits for each batch and its refit, so that a seed reproduces the loop. By default
            several workers go on during a refit, unless that would waste much of the budget.
        grid: From nothing, the x of all curves or of each by name. By default the first run's.
        fill: The value beyond the ends of an `(x, y)` that stops early, such as 0 after fracture.
    """
    _check_arguments(simulate, batch, executor, workers, overlap)
    job = Job.of(
        data, target, minimise=minimise, maximise=maximise, min_probability=min_probability,
        space=space, extrapolate=extrapolate, surrogate=surrogate, grid=grid, fill=fill, seed=seed,
    )  # fmt: skip
    _check_budget(budget, job)
    pool = (DaskWorkers if is_dask(executor) else Workers)(simulate, executor)
    identity = simulate.identity if isinstance(simulate, Command) else None
    with (
        on_this_host(),
        spare_journal() if journal is None else nullcontext(journal) as path,
        (campaign := Campaign(job, path)).reserved_for(identity),
        progress("Running designs", budget) as advance,
    ):
        planner, replayed = Planner(campaign), set(campaign.ended)
        pace = Pace(planner, Runner(campaign, pool, advance), budget, batch, workers, overlap)
        Scheduler(pace).run()
        return conclude(planner, {"budget": int(budget), "batch": pace.full_batch}, replayed)


def _check_budget(budget: int, job: Job) -> None:
    require_count("budget", budget, 1, MAX_BUDGET)
    if job.start is None and budget < (least := max(LEAST_DESIGNS, 2 * job.runs_a_design)):
        raise InputError(f"A start from nothing needs a budget of at least {least}, not {budget}.")
    if budget < job.runs_a_design:
        raise InputError(
            f"One design takes {job.runs_a_design} runs, one for each combination of conditions, "
            f"and the budget is {budget}."
        )


def _check_arguments(simulate: Any, batch: Any, executor: Any, workers: Any, overlap: Any) -> None:
    if not callable(simulate):
        raise InputError(
            f"simulate must be a function of one design, or a Command, not {simulate!r}."
        )
    require_count("batch", 1 if batch is None else batch, 1, MAX_BATCH)
    require_count("workers", 1 if workers is None else workers, 1, MAX_BUDGET)
    if not isinstance(overlap, bool | None):
        raise InputError(f"overlap must be True, False or None, not {overlap!r}.")
    if not isinstance(executor, Executor | None):
        raise InputError(
            "executor must be a concurrent.futures.Executor, such as Dask's "
            f"client.get_executor(), not a {type(executor).__name__}."
        )
    if executor is None and (overlap or (workers or 1) > 1):
        raise InputError(
            "Runs go side by side, or alongside a refit, only on an executor. Give one, such as "
            "executor=ThreadPoolExecutor(8)."
        )
