import numpy as np
import pytest

from benchmarks.thermal_generation import mutual
from benchmarks.thermal_peers import scikit_fem
from guidejax import InputError, thermal


@pytest.mark.parametrize("pores", [1, 2, 4, 8])
def test_shipped_models_come_close_in_one_shot(pores):
    results = [
        thermal.generate(kx, ky, pores, n=2, refine=False, seed=seed)
        for seed, (kx, ky) in enumerate(thermal.load(pores).reach.sample(20))
    ]
    assert np.median([result.error for result in results]) < 0.025
    shapes = thermal.morphology([result.images for result in results])
    assert np.mean(shapes["pores"] == pores) >= 0.95
    assert shapes["ellipticity"].mean() > 0.95


def test_refined_images_meet_the_target_by_another_solver():
    result = thermal.generate(0.5, 0.8, n=6, tolerance=0.005)
    assert result.found
    assert result.images.shape == (6, 128, 128)
    assert result.error.max() <= 0.005
    np.testing.assert_allclose(scikit_fem(result.images[0]), result.conductivity[0], rtol=2e-4)
    np.testing.assert_array_equal(thermal.conductivity(result.images), result.conductivity)
    np.testing.assert_array_equal(thermal.load(4).draw(result.latents), result.images)
    assert np.median(mutual([result.images])) > 0.5


def test_a_seed_repeats():
    first, again, other = (thermal.generate(0.7, 0.6, n=2, seed=s).images for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("target", [(0.1, 0.99), (0.6, 1), (30, 20), (0, 0.5)])
def test_a_pair_out_of_reach_names_one_that_works(target):
    refused = thermal.generate(*target)
    assert not refused.found
    assert refused.to_pandas().empty
    assert "kx = {:g}, ky = {:g}.".format(*refused.nearest) in refused.message
    assert thermal.generate(*refused.nearest, n=1).found


def test_a_tolerance_that_overlaps_the_reach_is_served():
    kx, ky = thermal.load(4).reach.nearest([0.2, 0.6]) - [0.002, 0]
    assert not thermal.generate(kx, ky, n=1, refine=False).found
    assert thermal.generate(kx, ky, n=1).found


def test_a_shortfall_is_stated_and_not_padded(monkeypatch):
    monkeypatch.setattr("guidejax.thermal.generation.ROUNDS", 1)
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


@pytest.mark.parametrize(
    "options",
    [
        {"kx": np.nan},
        {"ky": -1},
        {"kx": "a"},
        {"pores": 3},
        {"n": 0},
        {"tolerance": 5},
        {"model": 2},
    ],
)
def test_bad_requests_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        thermal.generate(**{"kx": 0.7, "ky": 0.7} | options)
