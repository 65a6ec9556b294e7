from pathlib import Path

import numpy as np
import pytest

from benchmarks.thermal_generation import mutual
from benchmarks.thermal_peers import scikit_fem
from guidejax import InputError, thermal

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("pores", [1, 3, 16])
def test_the_shipped_model_comes_close_in_one_shot(pores):
    results = [
        thermal.generate(kx, ky, pores, n=2, refine=False, seed=seed)
        for seed, (kx, ky) in enumerate(thermal.load(pores).reach.sample(16))
    ]
    assert np.median([result.error for result in results]) < 0.05
    shapes = thermal.morphology([result.images for result in results])
    assert np.mean(shapes["pores"] == pores) >= 0.95
    assert shapes["ellipticity"].mean() > 0.95


@pytest.mark.slow
def test_refined_images_meet_the_target_by_another_solver():
    result = thermal.generate(0.5, 0.8, n=6, tolerance=0.005)
    assert result.found
    assert result.images.shape == (6, 128, 128)
    assert result.error.max() <= 0.005
    np.testing.assert_allclose(scikit_fem(result.images[0]), result.conductivity[0], rtol=2e-4)
    np.testing.assert_array_equal(thermal.conductivity(result.images), result.conductivity)
    np.testing.assert_array_equal(thermal.load(4).draw(result.latents), result.images)
    assert np.median(mutual([result.images])) > 0.5


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ((0.3, 0.6), {}),
        ((0.55, 0.8), {"pore_conductivity": 0.13, "pores": 7}),
        ((2.2, 1.5), {"pore_conductivity": 100, "pores": 16, "porosity": (0.2, 0.25)}),
        ((0.6, 0.65), {"porosity": 0.2, "min_wall": 9, "pores": 5}),
        ((0.98, 0.98), {"pore_conductivity": 0.9, "porosity": 0.25}),
        ((1, 1), {"pore_conductivity": 1, "porosity": 0.1}),
    ],
)
@pytest.mark.slow
def test_a_whole_request_is_met(target, options):
    result = thermal.generate(*target, n=2, **options)
    measured = thermal.conductivity(result.images, options.get("pore_conductivity", 0))
    np.testing.assert_allclose(measured, [target] * 2, rtol=0.01)
    np.testing.assert_array_equal(result.model.draw(result.latents), result.images)
    table, porosity = result.to_pandas(), options.get("porosity", (0, 1))
    low, high = porosity if np.ndim(porosity) else (porosity - 0.005, porosity + 0.005)
    assert table["porosity"].between(low, high).all()
    assert (table["pores"] == options.get("pores", 4)).all()
    assert (table["wall"] >= options.get("min_wall", 1)).all()


@pytest.mark.slow
def test_the_impossible_and_the_merely_unreached_are_told_apart():
    impossible = thermal.generate(0.6, 0.6, porosity=0.33)
    assert impossible.is_impossible
    assert "Hashin–Shtrikman" in impossible.message
    assert not impossible.found
    for options in {"porosity": 0.01}, {"min_wall": 40, "pores": 16}, {"pore_conductivity": 0.59}:
        unreached = thermal.generate(0.6, 0.6, n=1, **options)
        assert not unreached.found
        assert not unreached.is_impossible
        assert "beyond the model" in unreached.message


@pytest.mark.slow
def test_a_seed_repeats():
    first, again, other = (thermal.generate(0.7, 0.6, n=2, seed=s).images for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("target", [(0.1, 0.99), (0.4, 1), (30, 20), (0, 0.5)])
@pytest.mark.slow
def test_a_pair_out_of_reach_names_one_that_works(target):
    refused = thermal.generate(*target)
    assert not refused.found
    assert refused.to_pandas().empty
    assert "kx = {:g}, ky = {:g}.".format(*refused.nearest) in refused.message
    assert thermal.generate(*refused.nearest, n=1).found


@pytest.mark.slow
def test_refinement_gets_past_the_edge_of_the_reach():
    kx, ky = thermal.load(4).reach.nearest([0.1, 0.6]) * [0.98, 1]
    assert not thermal.generate(kx, ky, n=1, refine=False).found
    assert thermal.generate(kx, ky, n=1).found


@pytest.mark.slow
def test_a_shortfall_is_stated_and_not_padded(monkeypatch):
    monkeypatch.setattr("guidejax.thermal.search.ROUNDS", 1)
    result = thermal.generate(0.45, 0.8, n=12, tolerance=1e-4)
    assert len(result.images) < 12
    assert np.all(result.error <= 1e-4)
    assert "tolerance" in result.message


def test_a_model_survives_its_file(tmp_path):
    thermal.load(4).save(path := tmp_path / "model.gjx")
    saved, shipped = (thermal.generate(0.7, 0.7, n=2, refine=False, model=m) for m in (path, None))
    np.testing.assert_array_equal(saved.images, shipped.images)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        thermal.load(path)


@pytest.mark.parametrize("kind", ["ellipses", "field"])
@pytest.mark.slow
def test_a_model_of_format_1_draws_what_it_drew(kind, tmp_path):
    thermal.load(STORED / f"{kind}-1.gjx").save(tmp_path / "again.gjx")
    model = thermal.load(tmp_path / "again.gjx")
    latents = np.random.default_rng(0).normal(size=(2, model.latent_size))
    latents[:, :2] = 0.55, 0.8
    with np.load(STORED / "drawn-1.npz") as drawn:
        assert np.mean(model.draw(latents) != drawn[kind]) < 1e-3
    assert (model.pores, len(model.reach.corners), model.history["step"].max()) == {
        "ellipses": (2, 68, 6000),
        "field": (None, 6, 4),
    }[kind]
    with pytest.raises(InputError, match="a row for each latent vector"):
        model.draw(latents[0])
    with pytest.raises(InputError, match="leave out kz"):
        thermal.generate(0.7, 0.7, kz=0.7, model=model)


@pytest.mark.parametrize(
    "options",
    [
        {"kx": np.nan},
        {"ky": -1},
        {"kx": "a"},
        {"kz": "thick"},
        {"pores": 17},
        {"pore_conductivity": 101},
        {"porosity": 30},
        {"porosity": (0.3, 0.2)},
        {"min_wall": -1},
        {"n": 0},
        {"tolerance": 5},
        {"model": 2},
    ],
)
def test_bad_requests_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        thermal.generate(**{"kx": 0.7, "ky": 0.7} | options)
