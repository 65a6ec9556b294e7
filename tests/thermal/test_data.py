import numpy as np
import pytest

from guidejax import InputError, thermal
from guidejax.thermal.data import BIN_WIDTH, turned_conductivity, turned_images
from guidejax.thermal.pores import thinnest_wall
from guidejax.thermal.reach import Reach


@pytest.fixture(scope="module")
def data():
    return thermal.dataset(100, pores=4, seed=3)


def test_pores_are_separate_enclosed_parallel_ellipses(data):
    shapes = thermal.morphology(data.images)
    assert (shapes["pores"] == 4).all()
    assert (shapes["other_pores"] == 0).all()
    assert shapes["ellipticity"].mean() > 0.97
    assert shapes["orientation_consistency"].mean() > 0.98


def test_a_seed_gives_the_same_first_images(data):
    np.testing.assert_array_equal(thermal.dataset(5, seed=3).images, data.images[:5])
    assert not np.array_equal(thermal.dataset(5, seed=4).images, data.images[:5])


def test_rotation_swaps_the_directions(data):
    both = data.rotated()
    rows = slice(95, 105)
    measured = thermal.conductivity(both.images[rows])
    np.testing.assert_allclose(measured, both.conductivity[rows], rtol=2e-4)


def test_turning_a_volume_turns_its_conductivities():
    # A brick's sides stand for the conductivities along them.
    brick = np.zeros((1, 4, 4, 4), bool)
    brick[0, :3, :2, :1] = True
    sides = turned_conductivity(np.array([[1, 2, 3]]))
    for turned, (kx, ky, kz) in zip(turned_images(brick), sides, strict=True):
        assert np.ptp(np.argwhere(turned), axis=0).tolist() == [kz - 1, ky - 1, kx - 1]


def test_mixed_images_follow_their_recipes():
    data = thermal.dataset(24, 16, mixed=True)
    assert thermal.morphology(data.images)["pores"].tolist() == data.recipes.pores.tolist()
    assert len(set(data.recipes.pores)) > 8
    for image, measured, (_, phase, gap) in zip(
        data.images, data.conductivity, np.transpose(data.recipes), strict=True
    ):
        assert not thinnest_wall(image) < gap - np.sqrt(2)
        assert np.all((measured > 1) == (phase > 1))


@pytest.mark.slow
def test_compact_placement_reaches_lower_conductivities(data):
    random = thermal.dataset(100, placement="random")
    assert np.median(data.conductivity.min(1)) < np.median(random.conductivity.min(1)) - 0.1


def test_inverse_bin_sampling_evens_out_the_bins(data):
    edges = np.arange(51) * BIN_WIDTH[2]
    totals = np.histogram2d(*data.conductivity.T, edges, weights=data.weights())[0]
    assert np.count_nonzero(totals) < len(data)
    np.testing.assert_allclose(totals[totals > 0], 1 / np.count_nonzero(totals))


def test_tiles_are_cut_and_rescaled():
    image = np.random.default_rng(0).random((160, 200)) < 0.5
    tiles = thermal.tiles(image)
    assert len(tiles) == 2 * 3
    np.testing.assert_array_equal(tiles[-1], image[32:, 64:192])
    np.testing.assert_array_equal(thermal.tiles(image, 64)[0, ::2, ::2], image[:64, :64])
    with pytest.raises(InputError, match="smaller tile"):
        thermal.tiles(image, 180)


def test_reach_of_a_triangle():
    reach = Reach.of(np.array([[0.4, 0.4], [0.8, 0.4], [0.4, 0.8]]))
    assert reach.contains([[0.5, 0.5], [0.7, 0.7], [0.3, 0.5]]).tolist() == [True, False, False]
    np.testing.assert_allclose(reach.nearest([0.9, 0.9]), [0.6, 0.6], atol=2e-3)
    pairs = reach.sample(4000)
    assert reach.contains(pairs).all()
    np.testing.assert_allclose(pairs.mean(0), 1.6 / 3, atol=5e-3)


@pytest.mark.parametrize("options", [{"pores": 17}, {"n": 0}, {"placement": "grid"}, {"seed": -1}])
def test_bad_settings_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        thermal.dataset(**options)
