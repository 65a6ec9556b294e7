"""`design`, for one target or spec, or for many."""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, overload

import jax
import numpy as np
import pandas as pd

from guidejax.errors import InputError, require_count
from guidejax.inverse.question import checklist_for
from guidejax.inverse.result import Result
from guidejax.inverse.solving import Request, Solution, solve
from guidejax.model.model import Model, require_model
from guidejax.problem.checklist import Checklist
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec, Statements, as_spec
from guidejax.problem.target import Target
from guidejax.runtime.control import on_accelerator
from guidejax.runtime.hosts import Arrays, gather, own_share, processes
from guidejax.runtime.progress import progress
from guidejax.runtime.threads import side_by_side
from guidejax.sampling.base import Sampler
from guidejax.sampling.smc import SMC
from guidejax.search.pso import PSO
from guidejax.storage.trees import flatten, unflatten

Wanted = Target | Spec

MAX_DESIGNS = 10_000
MAX_TARGETS = 10_000
TARGETS_A_DEVICE = 8  # In one batch on an accelerator. Each holds all its particles' forecasts.


@overload
def design(model: Model, target: Wanted, n: int = ..., **options: Any) -> Result: ...
@overload
def design(
    model: Model, target: Sequence[Wanted], n: int = ..., **options: Any
) -> list[Result]: ...
@overload
def design[Name: Hashable](
    model: Model, target: Mapping[Name, Wanted], n: int = ..., **options: Any
) -> dict[Name, Result]: ...
def design(  # type: ignore[misc]
    model: Model,
    target: Any,
    n: int = 100,
    *,
    minimise: Statements = None,
    maximise: Statements = None,
    space: Space | None = None,
    sampler: Sampler | None = None,
    init: PSO | None = None,
    extrapolate: bool = False,
    min_probability: float | None = None,
    seed: int = 0,
) -> Any:
    """Up to `n` varied designs that probably meet a target or a spec, or the reason why none does.

    Args:
        target: A `Target` or a `Spec`. A list of them gives a list of results, and a mapping gives
            a dict. They run side by side, and each result is that of its own call.
        minimise, maximise: Objectives, which replace a spec's own. One gives the best designs that
            reach `min_probability`, and more give designs along their trade-off.
        space: Where to search; the model's own by default. The model's constraints still hold.
        sampler: `SMC()` by default; or `NUTS()`, `HMC()`, `RandomWalk()`, or your own.
        init: The support search.
        extrapolate: Widen the bounds that came from the data to mean ± 4σ.
        min_probability: Return fewer designs rather than any under this. It is 0.01 by default, or
            0.9 with an objective.
    """
    sampler, search = SMC() if sampler is None else sampler, PSO() if init is None else init
    _check(model, n, sampler, search, min_probability)
    require_count("seed", seed, 0, 2**32 - 1)
    space = model.space.narrow(space)
    space = space.widen() if extrapolate else space
    min_probability = None if min_probability is None else float(min_probability)
    request = Request(model, space, sampler, search, int(n), min_probability, int(seed))
    is_one = not isinstance(target, list | tuple | Mapping)
    named = (
        dict(target)
        if isinstance(target, Mapping)
        else dict(enumerate([target] if is_one else target))
    )
    require_count("The number of targets", len(named), 0, MAX_TARGETS)
    specs, checklists = [], []
    for name, wanted in named.items():
        try:
            specs.append(as_spec(wanted).amended(minimise=minimise, maximise=maximise))
            checklists.append(checklist_for(model, specs[-1], space))
        except InputError as error:
            raise InputError(str(error) if is_one else f"Target {name!r}: {error}") from None
    results = [
        _result(request, *each, bool(extrapolate))
        for each in zip(named.values(), checklists, _solve_all(request, specs), strict=True)
    ]
    if isinstance(target, Mapping):
        return dict(zip(named, results, strict=True))
    return results[0] if is_one else results


def _check(model: Any, n: Any, sampler: Any, search: Any, min_probability: Any) -> None:
    require_model(model)
    require_count("n", n, 1, MAX_DESIGNS)
    if not isinstance(sampler, Sampler):
        raise InputError(f"sampler must be an instance, such as SMC(), not {sampler!r}.")
    if not isinstance(search, PSO):
        raise InputError(f"init must be an instance of PSO, not {search!r}.")
    if not (
        min_probability is None
        or (isinstance(min_probability, int | float | np.number) and 0 <= min_probability <= 1)
    ):
        raise InputError(f"min_probability must lie from 0 to 1, not be {min_probability!r}.")


def _result(
    request: Request, target: Wanted, checklist: Checklist, found: Solution, extrapolate: bool
) -> Result:
    spec = checklist.spec
    space = request.space.without(*spec.conditions)
    settings = {
        "n": request.n,
        "extrapolate": extrapolate,
        "min_probability": request.min_probability_for(spec),
    }
    return Result(
        message=found.message,
        designs=space.frame(found.designs),
        probability=found.probability,
        requirements=pd.DataFrame(found.requirements, columns=checklist.names),
        objectives=pd.DataFrame(found.objectives, columns=[o.name for o in checklist.objectives]),
        relaxations=found.relaxations,
        draws=space.frame(found.draws),
        closest=space.frame(found.closest),
        diagnostics=found.diagnostics,
        model=request.model,
        target=target,
        checklist=checklist,
        space=space,
        settings=settings | {"seed": request.seed},
    )


def _solve_all(request: Request, specs: list[Spec]) -> list[Solution]:
    """Hosts take a stretch of the specs each, if there are enough to go round."""
    if not 1 < processes() <= len(specs):
        return _solve_here(request, specs)

    def work() -> Arrays:
        arrays: Arrays = {}
        solutions = _solve_here(request, [specs[index] for index in own_share(len(specs))])
        tree = flatten(solutions, arrays)
        return arrays | {"tree": np.array(json.dumps(tree))}

    # The hosts compare these, to be sure that they were all asked the same.
    forecasters = [each.forecaster for each in request.model.responses]
    asked = [(spec.describe(), [band.band for band in spec.bands.values()]) for spec in specs]
    parts = gather(work, (request, forecasters, request.space.describe(), asked))
    trees = (unflatten(json.loads(part["tree"].item()), part) for part in parts)
    return [Solution(*fields) for tree in trees for fields in tree]


def _solve_here(request: Request, specs: list[Spec]) -> list[Solution]:
    """Threads take a batch of specs each. On a CPU that is one spec, whose work fills the cores."""
    size = TARGETS_A_DEVICE * jax.local_device_count() if on_accelerator() else 1
    batches = [specs[start : start + size] for start in range(0, len(specs), size)]
    with progress("Designing" if specs[1:] else None, len(specs)) as advance:

        def job(batch: list[Spec]) -> list[Solution]:
            solutions = solve(request, batch)
            advance(len(batch))
            return solutions

        return [solution for batch in side_by_side(job, batches) for solution in batch]
