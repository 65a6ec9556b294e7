from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from scipy.special import ndtr

import guidejax as gj

LINE = gj.Target([0.3, 0.8], 0.1, [0, 1])


def test_designs_work_and_are_distinct_and_spread(model, target, simulate):
    result = gj.design(model, target, 40)
    assert len(result.designs) == 40
    assert target.contains(simulate(result.designs)).all()
    assert result.probability.min() > 0.85
    assert (np.diff(result.probability) <= 0).all()
    np.testing.assert_allclose(
        result.probability, gj.probability(model, target, result.designs), atol=1e-5
    )
    by_chance = [pdist(result.draws.sample(40, random_state=seed)).min() for seed in range(21)]
    assert pdist(result.designs).min() > 1.6 * np.median(by_chance)
    assert model.space.contains(result.designs).all()
    assert list(result.to_pandas()) == ["x1", "x2", "x3", "probability"]


def test_a_seed_reproduces_its_designs_and_a_new_target_does_not_recompile(
    model, target, compilations
):
    first = gj.design(model, target, 10)
    gj.design(model, gj.Target(target.curve, 0.015), 10)  # So narrow that it needs the descents.
    compilations.clear()
    pd.testing.assert_frame_equal(first.to_pandas(), gj.design(model, target, 10).to_pandas())
    assert not first.designs.equals(gj.design(model, target, 10, seed=1).designs)
    assert gj.design(model, gj.Target.bands([(0.2, 0.6, None, -0.05)]), 33).found
    assert gj.design(model, gj.Target(target.curve + 0.05, 0.03), 7).found
    assert not compilations


@pytest.mark.slow
def test_probabilities_are_the_exact_ones(line_model):
    result = gj.design(line_model, LINE, 20)
    gap = (result.designs.to_numpy() - [0.3, 0.5]) @ np.stack([np.ones(4), line_model.grid])
    exact = (ndtr((0.1 - gap) / 0.02) - ndtr((-0.1 - gap) / 0.02)).prod(1)
    np.testing.assert_allclose(result.probability, exact, atol=1e-4)


@pytest.mark.slow
def test_a_target_out_of_reach_is_refused_with_a_reason(model, target):
    result = gj.design(
        model, gj.Target(target.curve + 0.6 * (target.grid > 0.7), 0.05, target.grid)
    )
    assert not result.found
    assert result.designs.shape == (0, 3)
    assert result.closest.shape == (1, 3)
    assert all(
        part in result.message for part in ("misses the band", "x = ", "wider", "extrapolate")
    )
    assert "same units" in gj.design(model, gj.Target(1000 * target.curve, "10%")).message


def test_the_closest_design_is_nearer_than_any_run(model, runs, simulate):
    target = gj.Target(simulate([2.5, 0.2, 2]), 0.05)
    closest = gj.design(model, target).closest
    misses = [target.band.miss(simulate(d)).max(1).min() for d in (closest, runs.designs)]
    assert misses[0] < misses[1]


def test_a_limit_between_two_points_is_scored_where_it_was_stated(line_model):
    target = gj.Target.bands([(0.5, 0.5, None, 0.5)])
    # Midway between two independent points, the error is that of their mean.
    exact = ndtr(np.array([0.01, -0.02]) / (0.02 / 2**0.5))
    claimed = gj.probability(line_model, target, [[0.24, 0.5], [0.27, 0.5]])
    np.testing.assert_allclose(claimed, exact, atol=0.005)
    designs = gj.design(line_model, gj.Target.bands([(0.4, 1, 0.7, None)]), 30).designs
    assert (designs.a + 0.4 * designs.b > 0.71).all()


def test_designs_have_few_digits_and_exact_zeros(line_model):
    space = gj.Space({"a": (0, 1), "b": (0, 1)}, ["a * b == 0"])
    designs = gj.design(line_model, gj.Target.bands([(1, 1, 0.3, 0.7)]), 20, space=space).designs
    assert min((designs == 0).sum()) >= 5
    assert ((designs == 0).sum(axis=1) == 1).all()
    pd.testing.assert_frame_equal(designs, designs.round(4), check_exact=True)


def test_a_constraint_holds_far_from_zero(model, target):
    space = gj.Space(dict.fromkeys(["x1", "x2", "x3"], (1e9, 1e9 + 1000)), ["x1 < x2"])
    designs = gj.design(replace(model, space=space), gj.Target(target.curve, 1e6), 10).designs
    assert len(designs) == 10
    assert (designs.x1 < designs.x2).all()


@pytest.mark.slow
def test_a_band_narrower_than_the_models_error_is_a_long_shot_or_refused(line_model):
    result = gj.design(line_model, gj.Target([0.3, 0.8], 0.02, [0, 1]), 10)
    assert "long shots" in result.message
    assert result.probability.max() == pytest.approx((2 * ndtr(1) - 1) ** 4, abs=0.01)
    refused = gj.design(line_model, gj.Target([0.3, 0.8], 0.02, [0, 1]), min_probability=0.5)
    assert not refused.found
    assert "too unsure" in refused.message


@pytest.mark.slow
def test_extrapolation_reaches_beyond_the_data_and_says_how_far(model, simulate):
    target = gj.Target(simulate([1.7, 1, 1]), 0.08)
    assert not gj.design(model, target).found
    result = gj.design(model, target, 10, extrapolate=True)
    assert target.contains(simulate(result.designs)).mean() >= 0.8
    assert (result.to_pandas().outside_data > 0.05).all()
    assert not gj.design(
        model, target, space=model.space.bound(x1=(0.5, 1.5)), extrapolate=True
    ).found


@pytest.mark.slow
def test_a_needle_in_20_dimensions_is_found_even_with_no_uncertainty():
    space = gj.Space({f"x{i}": (0, 1) for i in range(20)})
    model = gj.Model.from_function(
        lambda x: (x[:10] + x[10:] ** 2, jnp.zeros((10, 10))), space, range(10)
    )
    result = gj.design(model, gj.Target(np.full(10, 0.7), 0.02), 5, sampler=gj.SMC(512, moves=12))
    assert result.probability.min() > 0.9


def test_fixed_values_equalities_and_the_models_constraints_hold(line_model):
    model = replace(line_model, space=line_model.space.constrain("a > 0.3"))
    designs = gj.design(
        model, LINE, 10, space=gj.Space({"b": (0, 2), "a": (0, 1)}, ["a + b == 0.8"])
    ).designs
    np.testing.assert_allclose(designs.a + designs.b, 0.8, atol=1e-12)
    assert (designs.a > 0.3).all()


def test_fewer_designs_sooner_than_repeats(line_model):
    space = gj.Space({"a": [0.1, 0.28, 0.3, 0.39, 0.9], "b": 0.5})
    result = gj.design(line_model, LINE, 10, space=space)
    assert result.designs.a.tolist() == [0.3, 0.28, 0.39]
    assert "fewer than the 10" in result.message


@pytest.mark.slow
def test_the_posterior_serves_other_samplers(line_model):
    space = gj.Space(
        {"a": gj.Real(0.01, 1, log=True), "b": (0, 2)}, ["a < b"], {"b": dist.Normal(0.5, 0.3)}
    )
    posterior = gj.posterior(line_model, LINE, space)
    starts = posterior.initial(jax.random.key(0), 6)

    @jax.jit
    def both(posterior, u):
        jacobian = jnp.log(jnp.diagonal(jax.jacfwd(posterior.to_design)(u))).sum()
        return posterior.free_log_density(u), posterior.log_density(
            posterior.to_design(u)
        ) + jacobian

    free, physical = np.transpose([both(posterior, u) for u in starts])
    np.testing.assert_allclose(free, physical, rtol=1e-4, atol=1e-3)
    density = jax.jit(jax.vmap(lambda x: posterior.log_density(x)))
    assert np.isneginf(density(jnp.array([[0.6, 0.5], [0.3, 2.5], [0.3, 0.5]]))).tolist() == [
        1,
        1,
        0,
    ]
    value, slope = jax.jit(jax.value_and_grad(lambda x: posterior.log_likelihood(x)))(
        jnp.array([0.39, 0.5])
    )
    assert np.exp(value) == pytest.approx(ndtr(0.5) ** 4, abs=1e-3)
    assert slope[0] < 0


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_to_arviz(line_model, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    result = gj.design(line_model, LINE, 5)
    assert result.to_arviz().posterior["b"].shape == (8, 256)
    space = gj.Space({"mm/s": (0, 1), "draw": (0, 1)})
    renamed = replace(result, space=space, draws=result.draws.set_axis(space.names, axis=1))
    assert list(renamed.to_arviz().posterior) == ["mm_s", "draw_"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"n": 0}, "n must"),
        ({"min_probability": 2}, "min_probability"),
        ({"sampler": gj.SMC}, "instance"),
        ({"space": gj.Space({"z": (0, 1)})}, "'z'"),
        ({"space": gj.Space({"a": (0, 1)}, ["a > 2"])}, "empty"),
        ({"target": np.zeros(4)}, "Target"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input_names_its_cause(line_model, changes, cause):
    with pytest.raises(gj.InputError, match=cause):
        gj.design(**{"model": line_model, "target": LINE} | changes)
