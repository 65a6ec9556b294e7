import numpy as np
import pytest
from scipy import ndimage
from skimage.draw import ellipse

from guidejax import thermal
from guidejax.thermal.pores import thinnest_wall


def drawn(*pores):
    image = np.ones((128, 128), bool)
    for row, column, minor, major, degrees in pores:
        image[ellipse(row, column, minor, major, image.shape, np.radians(degrees))] = False
    return image


def describe(image):
    return thermal.morphology(image).iloc[0]


def test_only_enclosed_pores_of_some_size_count():
    image = drawn((30, 30, 8, 20, 30), (90, 90, 8, 20, 30), (0, 100, 8, 20, 30))
    image[100, 10] = False
    shape = describe(image)
    assert (shape["pores"], shape["other_pores"]) == (2, 2)
    assert shape["orientation"] == pytest.approx(30, abs=1)
    assert shape["ellipticity"] > 0.98


def test_a_square_has_the_ellipticity_of_geometry():
    image = np.ones((128, 128), bool)
    image[14:114, 14:114] = False
    radius = 1 / np.sqrt(3)
    segment = radius**2 * np.arccos(0.5 / radius) - 0.5 * np.sqrt(radius**2 - 0.25)
    assert describe(image)["ellipticity"] == pytest.approx(np.pi / 3 - 4 * segment, abs=0.005)


@pytest.mark.parametrize(("angles", "share"), [((88, -88, 90, 85), 1), ((0, 0, 0, 80), 0.75)])
def test_orientation_wraps_around(angles, share):
    places = (30, 30), (30, 90), (90, 30), (90, 90)
    image = drawn(*[(*place, 6, 20, angle) for place, angle in zip(places, angles, strict=True)])
    assert describe(image)["orientation_consistency"] == share


def test_round_pores_and_no_pores_have_no_orientation():
    table = thermal.morphology([drawn((30, 30, 9, 9, 0), (90, 90, 9, 10, 0)), drawn()])
    assert table["pores"].tolist() == [2, 0]
    assert table["orientation_consistency"].isna().all()


@pytest.mark.parametrize("shape", [(30, 40), (12, 14, 16)])
@pytest.mark.parametrize("seed", range(5))
def test_the_thinnest_wall_is_that_of_every_pair_of_pixels(shape, seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    solid = noise < np.quantile(noise, 0.95)
    pixels, owners = np.argwhere(~solid), ndimage.label(~solid)[0][~solid]
    gaps = np.linalg.norm(np.maximum(np.abs(pixels[:, None] - pixels) - 1, 0), axis=-1)
    assert thinnest_wall(solid) == pytest.approx(gaps[owners[:, None] != owners].min())


def test_the_pores_of_a_volume_are_counted():
    volume = np.ones((10, 10, 10), bool)
    volume[2:4, 2:4, 2:4] = volume[7:, 6:9, 6:9] = False
    assert thermal.morphology(volume, dimensions=3).values.tolist() == [
        [1, 1, pytest.approx(0.035)]
    ]
    assert np.isnan(thinnest_wall(volume[:5]))
