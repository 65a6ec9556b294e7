"""Named responses, conditions, scatter and objectives, on a beam whose best design is known."""

import jax.numpy as jnp
import numpy as np
import pytest

import guidejax as gj
from guidejax.loop.proposal import next_batch

GRID = np.linspace(0, 1, 4)
DESIGNS = gj.Space({"width": (0.5, 2), "depth": (0.5, 2)})
RUNS = gj.Space({"width": (0.5, 2), "depth": (0.5, 2), "load": [1, 2]})
# The lightest beam has the least width, and a depth of the root of 2.
SPEC = gj.Spec("max(sag) <= 2", conditions={"load": [1, 2]})


def beam(run):
    return {
        "sag": run["load"] * GRID / (run["width"] * run["depth"] ** 2),
        "mass": run["width"] * run["depth"],
    }


def stiff_enough(designs):
    return designs["width"] * designs["depth"] ** 2 >= 1


@pytest.fixture(scope="module")
def beam_model():
    def predict(x):
        mean = beam(dict(zip(RUNS.names, x, strict=True)))
        return mean, {"sag": 0.02**2 * jnp.eye(4), "mass": jnp.array(1e-6)}

    return gj.Model.from_function(predict, RUNS, {"sag": GRID})


@pytest.fixture(autouse=True)
def known_model(blind, beam_model):
    blind.training.model = beam_model


def refine(simulate=beam, spec=SPEC, **options):
    return gj.refine(DESIGNS, spec, simulate, grid=GRID, **options)


def test_a_design_is_confirmed_only_if_it_passes_at_every_condition():
    result = refine(budget=41, batch=7)
    by_design = result.history.groupby(["width", "depth"])
    assert by_design.load.apply(list).tolist() == [[1, 2]] * 20
    tried = result.history.query("load == 2")
    assert 0 < len(result.designs) == stiff_enough(tried).sum() < (by_design.miss.min() == 0).sum()
    assert (list(result.designs), stiff_enough(result.designs).all()) == (["width", "depth"], True)
    runs = SPEC.runs(result.designs)
    np.testing.assert_allclose(
        result.curves["sag"], [beam(run)["sag"] for _, run in runs.iterrows()]
    )
    np.testing.assert_allclose(
        tried.miss, np.maximum(2 / tried.width / tried.depth**2 - 2, 0), atol=1e-9
    )
    assert set(tried.missed[tried.miss > 0]) == {"max(sag) <= 2"}
    assert "no untried design" not in result.message


def test_a_restart_finishes_the_design_that_it_had_begun(tmp_path):
    def interrupted(run):
        if interrupted.armed and run["load"] == 2:
            raise KeyboardInterrupt
        return beam(run)

    interrupted.armed = True
    with pytest.raises(KeyboardInterrupt):
        refine(interrupted, budget=12, journal=tmp_path / "journal")
    interrupted.armed = False
    history = refine(interrupted, budget=12, journal=tmp_path / "journal").history
    assert history.iloc[:2, :3].to_numpy().tolist() == [[1.25, 1.25, 1], [1.25, 1.25, 2]]
    assert history.groupby(["width", "depth"]).size().tolist() == [2] * 6


def test_a_run_that_lacks_one_response_keeps_the_others(tmp_path):
    def patchy(run):
        lost = (
            {"sag": None} if run["depth"] > 1.7 else {"mass": np.nan} if run["width"] > 1.7 else {}
        )
        return beam(run) | lost | {"converged": 1}

    for _ in range(2):  # The second time, from the journal.
        result = refine(patchy, budget=40, journal=tmp_path / "journal")
        designs, responses = result.data.designs, result.data.responses
        assert (list(responses), len(designs)) == (["sag", "mass"], 40)
        assert np.isnan(responses["sag"]).all(1).tolist() == (designs.depth > 1.7).tolist()
        assert (
            0
            < np.isnan(responses["mass"]).sum()
            == ((designs.depth <= 1.7) & (designs.width > 1.7)).sum()
        )
        assert result.designs.depth.max() <= 1.7 < result.designs.width.max()
        assert "gave only some responses" in result.message


def test_a_misspelt_response_stops_the_loop_after_one_run_which_is_kept(tmp_path):
    wrong = gj.Spec("max(sog) <= 2", conditions=SPEC.conditions)
    with pytest.raises(gj.InputError, match="sog"):
        refine(spec=wrong, budget=20, journal=tmp_path / "journal")
    assert refine(budget=20, journal=tmp_path / "journal").diagnostics["replayed"] == 1


def test_two_objectives_give_the_simulated_trade_off():
    result = refine(budget=60, minimise=["mass", "max(sag)"])
    mass, sag = result.objectives.to_numpy().T
    np.testing.assert_allclose(sag, 2 / result.designs.width / result.designs.depth**2)
    passed = result.history.query("load == 2 and miss == 0")[["mass", "max(sag)"]].to_numpy()
    front = [row for row in passed.tolist() if not (passed < row).all(1).any()]
    assert sorted(front) == np.column_stack([mass, sag]).tolist()
    assert 1 < len(front) < len(passed)
    assert len(result.plot_progress().axes) == 4


def test_ask_gives_a_row_for_each_condition_and_tell_takes_part_of_a_run():
    loop = gj.Loop(DESIGNS, SPEC, grid=GRID)
    runs = loop.ask(6)
    assert runs.load.tolist() == [1, 2] * 6
    for number, run in runs[1:].iterrows():
        loop.tell(number, beam(run))
    with pytest.raises(gj.InputError, match="one number"):
        loop.tell(1, {"mass": [1, 2]})
    loop.tell(1, {"mass": 1.5625}, failure="the gauge came off")
    result = loop.result()
    assert (result.history.failure[0], result.data.responses["mass"][0]) == (
        "the gauge came off",
        1.5625,
    )
    assert [1.25, 1.25] not in result.designs.to_numpy().tolist()


@pytest.mark.slow
def test_the_loop_finds_nearly_the_lightest_beam_with_the_wanted_yield(monkeypatch):
    monkeypatch.setattr("guidejax.loop.planner.next_batch", next_batch)
    spec = gj.Spec(SPEC.require, conditions=SPEC.conditions, scatter={"depth": 0.1})
    result = refine(spec=spec, budget=32, batch=16, minimise="mass")
    best = result.designs.iloc[0]
    assert (best.depth + 0.1 - best.width**-0.5) / 0.2 >= 0.9
    assert result.objectives.mass[0] == best.width * best.depth < 1.05 * 0.5 * (2**0.5 + 0.08)
    assert result.probability.min() >= 0.9
    assert result.diagnostics["confirmed"] > len(result.designs)
