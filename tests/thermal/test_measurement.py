import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from benchmarks.thermal_peers import scikit_fem
from benchmarks.thermal_solver import SQUARE_ARRAY, circular_hole
from guidejax import InputError, thermal
from guidejax.thermal.fields import RANGE, field_conductivity

SHAPE = 24, 36


def blobs(seed, solid=0.7, shape=SHAPE):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    return noise < np.quantile(noise, solid)


def test_uniform_images_are_exact():
    images = np.stack([np.ones(SHAPE, bool), np.zeros(SHAPE, bool)])
    np.testing.assert_allclose(thermal.conductivity(images), [[1, 1], [0, 0]], rtol=1e-5)
    np.testing.assert_allclose(thermal.conductivity(images, 7), [[1, 1], [7, 7]], rtol=1e-5)
    np.testing.assert_allclose(thermal.conductivity([[True]]), [1, 1], rtol=1e-5)


@pytest.mark.parametrize("pore", [0, 0.01, 0.5, 100])
def test_layers_add_in_parallel_and_in_series(pore):
    layers = np.random.default_rng(0).random(SHAPE[0]) < 0.6
    local = np.where(layers, 1, pore)
    across = 1 / np.mean(1 / local) if pore else 0
    measured = thermal.conductivity(np.broadcast_to(layers[:, None], SHAPE), pore)
    np.testing.assert_allclose(measured, [local.mean(), across], rtol=1e-5)


def test_double_precision_is_exact_to_rounding():
    layers = np.broadcast_to(np.arange(SHAPE[1]) % 3 == 0, SHAPE)
    with jax.enable_x64():
        measured = thermal.conductivity(layers, 0.1, tolerance=1e-13)
    np.testing.assert_allclose(measured, [1 / 7, 0.4], rtol=1e-12)


@pytest.mark.parametrize("pore", [0, 0.02, 30])
@pytest.mark.parametrize("solid", [0.5, 0.8])
def test_agrees_with_scikit_fem(pore, solid):
    images = np.stack([blobs(seed, solid) for seed in range(4)])
    expected = [scikit_fem(image, pore) for image in images]
    np.testing.assert_allclose(thermal.conductivity(images, pore), expected, rtol=3e-4, atol=1e-7)


def test_the_tolerance_holds_in_a_maze():
    maze = np.ones((128, 128), bool)
    maze[:-2, 8::16] = maze[2:, 16::16] = False
    np.testing.assert_allclose(thermal.conductivity(maze), scikit_fem(maze), rtol=3e-4)


def test_square_arrays_of_holes():
    holes = np.stack([circular_hole(128, area) for area in SQUARE_ARRAY])
    expected = np.repeat(list(SQUARE_ARRAY.values()), 2).reshape(-1, 2)
    np.testing.assert_allclose(thermal.conductivity(holes), expected, rtol=1 / 128)


def test_keller_duality():
    image = np.kron(blobs(1, shape=(16, 16)), np.ones((8, 8), bool))
    product = thermal.conductivity(image, 0.2) * thermal.conductivity(~image, 0.2)[::-1]
    np.testing.assert_allclose(product, 0.2, rtol=0.01)


def test_a_corner_conducts_and_a_cut_gives_exactly_zero():
    image = np.zeros(SHAPE, bool)
    image[5:10, :18] = image[10:15, 18:] = True
    kx, ky = thermal.conductivity(image)
    assert kx > 0.05
    assert ky == 0


def test_leading_axes_are_kept_and_the_input_is_not_changed():
    images = np.stack([blobs(seed, 0.5) for seed in range(6)]).reshape(2, 3, *SHAPE)
    before = images.copy()
    measured = thermal.conductivity(images)
    np.testing.assert_array_equal(measured[1, 2], thermal.conductivity(images[1, 2]))
    np.testing.assert_array_equal(images, before)
    assert thermal.conductivity(images[:0]).shape == (0, 3, 2)


def test_non_convergence_is_reported():
    assert not thermal.measure(blobs(0), max_iterations=2).converged.any()
    with pytest.warns(RuntimeWarning, match="did not converge"):
        assert np.isnan(thermal.conductivity(blobs(0), max_iterations=2)).all()


def test_derivatives_match_differences():
    rng = np.random.default_rng(0)
    image, change = rng.uniform(0.2, 0.8, SHAPE), rng.uniform(0, 0.1, SHAPE)

    def kx(image, pore):
        return thermal.conductivity(image, pore, tolerance=1e-7)[0]

    by_image, by_pore = jax.jit(jax.grad(kx, (0, 1)))(image, 0.1)
    difference = (kx(image + change / 10, 0.1) - kx(image - change / 10, 0.1)) * 5
    assert np.sum(by_image * change) == pytest.approx(difference, rel=2e-3)
    assert by_pore == pytest.approx((kx(image, 0.11) - kx(image, 0.09)) / 0.02, rel=2e-3)


def test_a_moving_wall_has_the_derivative_of_theory():
    distance = np.hypot(*(np.mgrid[:128, :128] - 63.5))

    def kx(radius):
        return field_conductivity(jnp.tanh((distance - radius) / RANGE), 1e-5)[0]

    # Maxwell's k = (1 − f) / (1 + f) is good to 0.02% at an area fraction of 0.2.
    radius = 128 * np.sqrt(0.2 / np.pi)
    value, slope = jax.jit(jax.value_and_grad(kx))(radius)
    assert value == pytest.approx(thermal.conductivity(distance > radius)[0], rel=1e-4)
    assert slope == pytest.approx(-2 / 1.2**2 * 2 * 0.2 / radius, rel=0.1)


def test_the_flux_averages_to_the_conductivity():
    image = blobs(2, shape=(128, 128))
    flux = thermal.flux(image)
    np.testing.assert_allclose(np.diag(flux.mean((1, 2))), thermal.conductivity(image), rtol=2e-3)
    assert not flux[:, ~image].any()


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (np.full((4, 4), 255), {}, "Say which are solid"),
        (np.full((4, 4), np.nan), {}, "between 0"),
        (np.ones(4), {}, "shape"),
        (np.ones((1, 5000)), {}, "4,096"),
        ("photo.png", {}, "read_image"),
        ([np.ones((2, 2)), np.ones((3, 3))], {}, "differ in size"),
        (np.ones((4, 4)), {"pore_conductivity": -1}, "pore_conductivity"),
        (np.ones((4, 4)), {"tolerance": 0}, "tolerance"),
    ],
)
def test_bad_input_is_named(images, options, message):
    with pytest.raises(InputError, match=message):
        thermal.conductivity(images, **options)
