"""The whole loop, with its model."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import guidejax as gj
from guidejax.loop import proposal
from guidejax.loop.job import Job
from guidejax.loop.proposal import next_batch
from guidejax.model.fitting import train

NONE = np.zeros((0, 3))  # Designs that are still running.


@pytest.mark.slow
def test_confirmed_designs_are_true_varied_and_new(runs, target, simulate):
    calls = []

    def counted(design):
        calls.append(design)
        return simulate(design)

    result = gj.refine(runs[:100], target, counted, budget=14, batch=8, surrogate=gj.GP())
    assert isinstance(result, gj.Result)
    assert (len(calls), len(result.data)) == (14, 114)
    assert list(result.history["round"]) == [1] * 8 + [2] * 6
    assert len(result.designs) == target.contains(simulate(calls)).sum() >= 11
    assert target.contains(simulate(result.designs)).all()
    np.testing.assert_allclose(result.curves, simulate(result.designs))
    assert pdist(result.designs).min() > 0.02
    np.testing.assert_allclose(
        result.probability, gj.probability(result.model, target, result.designs)
    )


@pytest.mark.slow
def test_it_walks_to_a_target_that_design_refuses(runs, model, simulate):
    far = gj.Target(simulate([2.3, 0.4, 1.0]), 0.04, runs.grid)
    space = gj.Space({"x1": (0.5, 2.6), "x2": (0.2, 1.5)})
    assert gj.probability(model, far, [2.3, 0.4, 1.0]) < 0.05
    result = gj.refine(
        runs[:100], far, simulate, budget=24, batch=8, space=space, surrogate=gj.GP()
    )
    assert result.history.claimed[:8].max() < 0.2
    assert len(result.designs) >= 5
    assert far.contains(simulate(result.designs)).all()
    assert result.data.space.contains(result.designs).all()


@pytest.mark.slow
def test_a_target_out_of_reach_is_an_answer(runs, simulate, tmp_path, blind, monkeypatch):
    monkeypatch.setattr("guidejax.loop.planner.next_batch", next_batch)
    high = gj.Target(simulate([1.5, 0.5, 1.5]) + 0.3, 0.05, runs.grid)
    result = gj.refine(runs, high, simulate, budget=4, surrogate=gj.GP())
    nearest = high.band.miss(simulate(result.closest)).max()
    assert (result.found, len(result.designs)) == (False, 0)
    assert nearest < high.band.miss(runs.responses).max(1).min()
    assert f"misses the band by {nearest:.3g}" in result.message
    result.save(tmp_path)
    assert "No run met the target" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("brief_calibration")
def test_failed_runs_are_steered_away_from(runs, model, target):
    def batch(model, data):
        return next_batch(
            model, data, Job.of(runs, target), 12, np.random.default_rng(0), NONE
        ).vectors

    assert (batch(model, runs)[:, 2] > 1.05).sum() >= 4
    broken = (runs.designs.x3 > 1.05).to_numpy()
    part = runs[~broken]
    data = gj.Dataset(
        part.designs, part.responses, runs.grid, space=runs.space, failed=runs.designs[broken]
    )
    assert (batch(train(part, gj.GP(), 0).with_failures(data).model, data)[:, 2] > 1.08).sum() == 0


@pytest.mark.slow
def test_a_region_that_the_sampler_loses_is_recovered_from_the_batch_before(
    runs, model, target, simulate, monkeypatch
):
    def batch(leads):
        job = Job.of(runs, target)
        return next_batch(model, runs, job, 12, np.random.default_rng(0), NONE, leads)

    leads = batch(None).leads
    corner = np.random.default_rng(0).normal(5, 0.1, (512, 3)).astype(np.float32)
    monkeypatch.setattr(proposal, "find_support", lambda aim, *_: (aim.evaluate_all(corner), None))
    monkeypatch.setattr(proposal.SMC, "sample", lambda *_: SimpleNamespace(positions=[corner]))
    monkeypatch.setattr(proposal.Aim, "within_reach", lambda aim, _: aim)
    # On so easy a problem, a climb from the corner would find the region too.
    monkeypatch.setattr(proposal, "probable_particles", lambda _, points, *__: (points, 0))
    lost, recovered = (target.contains(simulate(batch(each).vectors)) for each in (None, leads))
    assert (lost.sum(), recovered.sum() >= 10) == (0, True)


@pytest.mark.slow
def test_a_discrete_space_is_run_out_and_never_repeated(runs, target, simulate, blind, monkeypatch):
    monkeypatch.setattr("guidejax.loop.planner.next_batch", next_batch)
    space = runs.space.bound(x1=[1.1, 1.4], x2=[0.9, 1.3]).fix(x3=1.0)
    result = gj.refine(runs, target, simulate, budget=9, batch=3, space=space, surrogate=gj.GP())
    assert len(result.history) == len(result.history[["x1", "x2"]].drop_duplicates()) == 4
    assert result.designs.to_numpy().tolist() == [[1.1, 0.9, 1.0]]
    assert "no untried design" in result.message


@pytest.mark.slow
def test_a_batch_is_filled_while_untried_designs_remain(runs, model, target):
    levels = np.linspace(0.5, 1.5, 8).tolist()
    space = runs.space.bound(x1=levels, x2=levels, x3=levels)
    batch = next_batch(
        model, runs, Job.of(runs, target, space=space), 500, np.random.default_rng(0), NONE
    )
    assert len(np.unique(batch.vectors, axis=0)) == 500


@pytest.mark.slow
@pytest.mark.usefixtures("brief_calibration")
def test_propose_gives_a_table_of_parameters_and_repeats_for_a_seed(runs, target, simulate):
    first, second = (gj.propose(runs, target, 6, surrogate=gj.GP()) for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert list(first) == ["x1", "x2", "x3"]
    assert target.contains(simulate(first)).sum() >= 4
    assert "Expect about" in first.attrs["message"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"simulate": "solver"}, "function"),
        ({"budget": 0}, "budget"),
        ({"batch": 2.5}, "batch"),
        ({"executor": 4}, "Executor"),
        ({"data": [1]}, "Dataset"),
        ({"target": gj.Target([1, 2], 0.1, [5, 6])}, "units"),
        ({"space": gj.Space({"x1": (0, 1)}, "x1 > 2")}, "empty"),
        ({"fill": "none"}, "fill"),
        ({"workers": 4}, "only on an executor"),
        ({"overlap": "yes"}, "overlap"),
        ({"minimise": "mass"}, "mass"),
        ({"min_probability": 90}, "from 0 to 1"),
        ({"target": gj.Spec("max(y) < 1", conditions={"x1": range(6)})}, "takes 6 runs"),
        ({"grid": [0, 1]}, "a grid of their own"),
        ({"data": gj.Space({"a": (0, 1)})}, "budget of at least 10"),
    ],
)
def test_bad_input_is_refused_before_any_run_or_file(runs, target, tmp_path, changes, cause):
    arguments = {"data": runs, "target": target, "simulate": pytest.fail, "budget": 5}
    with pytest.raises(gj.InputError, match=cause):
        gj.refine(**arguments | changes, journal=tmp_path / "journal.jsonl")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.usefixtures("brief_calibration")
def test_an_error_code_from_the_solver_confirms_no_design(runs, simulate):
    def solver(design):
        return np.full(12, -9999) if design.tolist() == [1, 1, 1] else simulate(design)

    # From nothing there is no usual range to check a run against, and the first is the centre.
    space = gj.Space(dict.fromkeys(runs.space.names, (0.5, 1.5)))
    options = {"budget": 121, "batch": 121, "grid": runs.grid, "surrogate": gj.GP()}
    result = gj.refine(space, gj.Spec("max(y) <= 0.2"), solver, **options)
    assert len(result.designs) == (simulate(result.data.designs).max(1) <= 0.2).sum() > 0
    assert result.curves.min() > -1
    assert ("run 1." in result.message, "far outside" in result.history.failure[0]) == (True, True)
