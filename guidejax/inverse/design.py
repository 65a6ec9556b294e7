"""`design`, for one target or many."""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, overload

import numpy as np

from guidejax.errors import InputError, require_count
from guidejax.inverse.probability import require_model
from guidejax.inverse.result import Result
from guidejax.inverse.solving import Request, Solution, solve
from guidejax.model.model import Model
from guidejax.problem.space import Space
from guidejax.problem.target import Target
from guidejax.runtime.batching import resident
from guidejax.runtime.hosts import Arrays, gather, own_share, processes
from guidejax.runtime.progress import progress
from guidejax.runtime.threads import side_by_side
from guidejax.sampling.base import Sampler
from guidejax.sampling.smc import SMC
from guidejax.search.pso import PSO
from guidejax.storage.trees import flatten, unflatten

Name = TypeVar("Name", bound=Hashable)

MAX_DESIGNS = 10_000
MAX_TARGETS = 10_000


@overload
def design(model: Model, target: Target, n: int = ..., **options: Any) -> Result: ...
@overload
def design(
    model: Model, target: Sequence[Target], n: int = ..., **options: Any
) -> list[Result]: ...
@overload
def design(
    model: Model, target: Mapping[Name, Target], n: int = ..., **options: Any
) -> dict[Name, Result]: ...
def design(  # type: ignore[misc]
    model: Model,
    target: Any,
    n: int = 100,
    *,
    space: Space | None = None,
    sampler: Sampler | None = None,
    init: PSO | None = None,
    extrapolate: bool = False,
    min_probability: float = 0.01,
    seed: int = 0,
) -> Any:
    """Up to `n` varied designs that probably meet the target, or the reason why there are none.

    Args:
        target: A list of targets gives a list of results, and a mapping gives a dict. They run
            side by side, and each result is that of its own call.
        space: Where to search; the model's own by default. The model's constraints still hold.
        sampler: `SMC()` by default; or `NUTS()`, `HMC()`, `RandomWalk()`, or your own.
        init: The support search.
        extrapolate: Widen the bounds that came from the data to mean ± 4σ.
        min_probability: Return fewer designs rather than any under this.
    """
    sampler, search = SMC() if sampler is None else sampler, PSO() if init is None else init
    _check(model, n, sampler, search, min_probability)
    require_count("seed", seed, 0, 2**32 - 1)
    space = model.space.narrow(space)
    space = space.widen() if extrapolate else space
    loaded = replace(model, forecaster=resident(model.forecaster))
    request = Request(loaded, space, sampler, search, int(n), float(min_probability), int(seed))
    settings = {
        "n": request.n,
        "extrapolate": bool(extrapolate),
        "min_probability": request.min_probability,
        "seed": request.seed,
    }

    def result(target: Target, found: Solution) -> Result:
        designs, draws, closest = map(space.frame, (found.designs, found.draws, found.closest))
        answer = found.message, designs, found.probability, draws, closest, found.diagnostics
        return Result(*answer, model, target, space, dict(settings))

    if not isinstance(target, list | tuple | Mapping):
        return result(target, solve(request, target))
    named = dict(target.items() if isinstance(target, Mapping) else enumerate(target))
    results = list(map(result, named.values(), _solve_many(request, named)))
    return dict(zip(named, results, strict=True)) if isinstance(target, Mapping) else results


def _check(model: Any, n: Any, sampler: Any, search: Any, min_probability: Any) -> None:
    require_model(model)
    require_count("n", n, 1, MAX_DESIGNS)
    if not isinstance(sampler, Sampler):
        raise InputError(f"sampler must be an instance, such as SMC(), not {sampler!r}.")
    if not isinstance(search, PSO):
        raise InputError(f"init must be an instance of PSO, not {search!r}.")
    if not (isinstance(min_probability, int | float | np.number) and 0 <= min_probability <= 1):
        raise InputError(f"min_probability must lie from 0 to 1, not be {min_probability!r}.")


def _solve_many(request: Request, named: dict[Any, Target]) -> list[Solution]:
    """Hosts take a stretch of the targets each, if there are enough to go round."""
    require_count("The number of targets", len(named), 0, MAX_TARGETS)
    targets, bands = list(named.values()), []
    for name, target in named.items():
        try:
            bands.append(request.model.limits(target))
        except InputError as error:
            raise InputError(f"Target {name!r}: {error}") from None
    if not 1 < processes() <= len(targets):
        return _solve_here(request, targets)

    def work() -> Arrays:
        arrays: Arrays = {}
        solutions = _solve_here(request, [targets[index] for index in own_share(len(targets))])
        tree = flatten(solutions, arrays)
        return arrays | {"tree": np.array(json.dumps(tree))}

    parts = gather(work, (request, request.model.forecaster, request.space.describe(), bands))
    trees = (unflatten(json.loads(part["tree"].item()), part) for part in parts)
    return [Solution(*fields) for tree in trees for fields in tree]


def _solve_here(request: Request, targets: list[Target]) -> list[Solution]:
    with progress("Designing" if targets[1:] else None, len(targets)) as advance:

        def job(target: Target) -> Solution:
            solution = solve(request, target)
            advance(1)
            return solution

        return side_by_side(job, targets)
