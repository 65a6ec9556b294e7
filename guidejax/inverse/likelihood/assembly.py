"""Putting a likelihood together, from a model and a checklist."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from guidejax.inverse.likelihood.correction import Correction, HeldMargins, fit_correction
from guidejax.inverse.likelihood.joint import LEAST_DRAWS, Likelihood
from guidejax.inverse.likelihood.noise import Dependence
from guidejax.inverse.likelihood.outcome import Outcome, in_units
from guidejax.inverse.likelihood.runs import Conditions, Scatter
from guidejax.inverse.likelihood.terms import BandTerm, DerivedTerm, Term
from guidejax.inverse.likelihood.views import View
from guidejax.model.evidence import HeldResponse
from guidejax.model.forecast import Noise
from guidejax.model.forecasters import Fitted
from guidejax.model.model import Model
from guidejax.model.response import ResponseModel
from guidejax.model.scaling import expand, slope
from guidejax.problem.band import Limits
from guidejax.problem.checklist import Banded, Checklist
from guidejax.problem.formulas import Formula
from guidejax.problem.region import Region
from guidejax.problem.space import Space
from guidejax.problem.spacing import squared_distances
from guidejax.runtime.batching import batch_map

SPARE_PLACES = 4  # Room for limits between points, so that most targets share compiled code.
# In the features' standard deviations: how far apart two conditions share a surrogate's error.
ERROR_LENGTH = 0.5
RUNS_AT_ONCE = 32


def assemble(model: Model, checklist: Checklist, search: Space, points: int) -> Likelihood:
    """The likelihood of designs in `search`, which has none of the conditions."""
    spec, needs = checklist.spec, checklist.needs
    is_lone = spec.lone_band is not None
    # A lone band keeps all its points, so that a new one needs no compiling.
    needs = {name: kept | is_lone for name, kept in needs.items()}
    used = [model.layout.names.index(name) for name in needs]
    models = [model.responses[index] for index in used]
    views = tuple(map(View.of, models, needs.values(), strict=True))
    terms: list[Term] = []
    owners: list[int] = []
    for owner, entry in enumerate(checklist.requirements):
        if isinstance(entry, Banded):
            view = list(needs).index(entry.response)
            terms.append(_band_term(models[view], entry.limits, needs[entry.response], view))
        else:
            terms += [
                DerivedTerm(formula, np.array(bound), Correction(), np.zeros(()))
                for formula, bound, _ in entry.comparisons
            ]
        owners += [owner] * (len(terms) - len(owners))
    conditions = Conditions.of(checklist, search)
    scatter = Scatter.of(spec.scatter, model.space.names) if spec.scatter else None
    dependence = None
    if not is_lone:
        dependence = _dependence(model, used, views, conditions)
        terms = _calibrated(terms, model, used, views, dependence)
    likelihood = Likelihood(views, tuple(terms), conditions, scatter, dependence, tuple(owners))
    return likelihood.with_points(points)


def _band_term(
    model: ResponseModel, limits: Limits, kept: Bool[np.ndarray, " k"], view: int
) -> BandTerm:
    """A band on the `kept` points, standardised, and padded to a shape that many bands share."""
    count, room = len(limits.between.left), min(SPARE_PLACES, int(kept.sum()) - 1)
    places = room if count <= room else 1 << (count - 1).bit_length()
    edges = limits.at(kept).padded(places)
    standard = model.standardise_limits(limits).at(kept).padded(places)
    typical = edges.between.extend(expand(model.centre, model.knee)[kept])
    levels = np.where(np.isfinite(edges.band), edges.band, typical)
    return BandTerm(
        standard, edges.between.extend(model.scale[kept]) * slope(levels, model.knee), view
    )


def _dependence(
    model: Model, used: list[int], views: Sequence[View], conditions: Conditions
) -> Dependence:
    """How the errors go together, across the `used` responses and across the conditions."""
    sizes, across, count = [], [], len(conditions.bases)
    varied = np.setdiff1d(np.arange(len(model.space.names)), conditions.designed).tolist()
    for index, view in zip(used, views, strict=True):
        forecaster, rank = view.forecaster, model.responses[index].rank
        measured, nearness, before_spread = 0.0, np.eye(count), rank
        if isinstance(forecaster, Fitted):
            before_spread = len(forecaster.calibration.shapes)
        if isinstance(forecaster, Fitted) and count > 1:
            if model.evidence is not None:
                measured = model.evidence.correlation_across(varied, index)
            features = jax.device_get(forecaster.encoder)(conditions.bases)
            nearness = np.exp(-squared_distances(features, features) / (2 * ERROR_LENGTH**2))
        sizes.append((len(view.centre), rank, before_spread))
        across.append(measured + (1 - measured) * np.stack([np.eye(count), nearness]))
    coupling = np.eye(len(used))[:, None, :, None]
    if model.coupling is not None:
        coupling = model.coupling[used][:, :, used]
    return Dependence(coupling, np.reshape(across, (len(used), 2, count, count)), tuple(sizes))


def _calibrated(
    terms: list[Term],
    model: Model,
    used: list[int],
    views: tuple[View, ...],
    dependence: Dependence,
) -> list[Term]:
    """The terms, with each derived quantity's correction fitted to the held-out runs."""
    derived = {at: term for at, term in enumerate(terms) if isinstance(term, DerivedTerm)}
    if not derived:
        return terms
    runs: tuple[np.ndarray, tuple[HeldResponse, ...] | None]
    if model.evidence is None:  # Then only the sizes of the margins can be learnt.
        runs = Region(model.space).probes(), None
    else:
        runs = model.evidence.offsets, tuple(model.evidence.responses[index] for index in used)
    one_condition = replace(dependence, across_conditions=np.ones((len(used), 2, 1, 1)))
    noise = jax.tree.map(lambda leaf: leaf[0, 0], one_condition.draws(1, LEAST_DRAWS, 0).errors)
    limits = tuple((term.formula, term.bound) for term in derived.values())
    margins = batch_map(
        _held_margins, runs, views, limits, noise, model.space.origin, chunk=RUNS_AT_ONCE
    )
    fitted = dict(zip(derived, map(fit_correction, margins), strict=True))
    return [
        replace(derived[at], correction=fitted[at]) if at in derived else term
        for at, term in enumerate(terms)
    ]


def _held_margins(
    run: tuple[Float[Array, " D"], tuple[HeldResponse, ...] | None],
    views: tuple[Any, ...],
    limits: tuple[tuple[Formula, Array], ...],
    noise: tuple[Noise, ...],
    origin: Float[Array, " D"],
) -> list[HeldMargins]:
    """Each limit's margin in one held-out run: as predicted, as drawn, and as it truly was."""
    offsets, held = run
    if held is None:
        forecasts = [view.forecast(offsets) for view in views]
        truths = [jnp.full_like(forecast.mean, jnp.nan) for forecast in forecasts]
    else:
        pairs = list(zip(views, held, strict=True))
        forecasts = [view.cut(view.forecaster.calibration(own.moments)) for view, own in pairs]
        truths = [own.truth[np.array(view.indices)] for view, own in pairs]
    outcome = Outcome.of(views, forecasts, offsets, origin, noise)
    truth = in_units(views, outcome.predicted.parameters, [curve[None] for curve in truths])
    lacking = {view.name: jnp.isnan(curve).any() for view, curve in zip(views, truths, strict=True)}

    def margins_of(formula: Formula, bound: Array) -> HeldMargins:
        drawn = jnp.broadcast_to(formula(outcome.drawn, bound), LEAST_DRAWS)
        # A place or a comparison can hide a NaN.
        unknown = jnp.array([False, *(lacking[name] for name in formula.reads)]).any()
        known = jnp.where(unknown, jnp.nan, formula(truth, bound))
        return HeldMargins(
            formula(outcome.predicted, bound), drawn, known, outcome.remoteness[None]
        )

    return [margins_of(*limit) for limit in limits]
