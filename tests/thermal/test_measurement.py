import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from benchmarks.thermal_peers import scikit_fem
from benchmarks.thermal_solver import SQUARE_ARRAY, circular_hole, cubic_array, spherical_hole
from guidejax import InputError, thermal
from guidejax.thermal.conjugate_gradients import Stopping
from guidejax.thermal.fields import SATURATION, field_properties
from guidejax.thermal.preconditioners import slab_inverse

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


@pytest.mark.usefixtures("quick_compilation")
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


@pytest.mark.slow
def test_derivatives_match_differences():
    rng = np.random.default_rng(0)
    image, change = rng.uniform(0.2, 0.8, SHAPE), rng.uniform(0, 0.1, SHAPE)

    def kx(image, pore):
        return thermal.conductivity(image, pore, tolerance=1e-7)[0]

    by_image, by_pore = jax.jit(jax.grad(kx, (0, 1)))(image, 0.1)
    difference = (kx(image + change / 10, 0.1) - kx(image - change / 10, 0.1)) * 5
    assert np.sum(by_image * change) == pytest.approx(difference, rel=2e-3)
    assert by_pore == pytest.approx((kx(image, 0.11) - kx(image, 0.09)) / 0.02, rel=2e-3)


def test_a_fixed_image_is_measured_and_checked_inside_a_transformation():
    image = blobs(0)
    scaled = jax.eval_shape(lambda solid: solid * thermal.conductivity(image), 400.0)
    assert scaled.shape == (2,)
    with pytest.raises(InputError, match="Say which are solid"):
        jax.jit(lambda pore: thermal.tensor(255 * image, pore))(0.1)


@jax.jit
def moving_surface(radius, pore):
    def properties(radius):
        distance = np.hypot(*(np.mgrid[:128, :128] - 63.5))
        return field_properties(
            jnp.tanh((distance - radius) / SATURATION), pore, Stopping(1e-5, 100)
        )

    return jax.jvp(properties, (radius,), (1.0,))


@pytest.mark.parametrize("pore", [0.0, 0.3, 4.0, 100.0])
def test_a_moving_surface_has_the_derivative_of_theory(pore):
    # Maxwell's k = (1 + βf) / (1 − βf) is good to 0.02% at an area fraction f of 0.2.
    radius, beta = 128 * np.sqrt(0.2 / np.pi), (pore - 1) / (pore + 1)
    values, slopes = moving_surface(radius, pore)
    expected = *thermal.conductivity(circular_hole(128, 0.2), pore), 0.2
    np.testing.assert_allclose(values, expected, rtol=5e-3)
    by_area = np.array([2 * beta / (1 - 0.2 * beta) ** 2] * 2 + [1])
    np.testing.assert_allclose(slopes, by_area * 2 * 0.2 / radius, rtol=0.15)


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.slow
def test_volumes_agree_with_scikit_fem_and_their_flux_averages_to_it():
    volume = blobs(0, 0.6, (7, 9, 11))
    for pore in 0, 30:
        measured = thermal.conductivity(volume, pore, dimensions=3)
        np.testing.assert_allclose(measured, scikit_fem(volume, pore), rtol=3e-4)
    flux = thermal.flux(volume, 30, dimensions=3)
    np.testing.assert_allclose(np.diag(flux.mean((1, 2, 3))), measured, rtol=2e-3)


@pytest.mark.parametrize("pore", [0, 0.1, 5])
def test_a_cubic_array_of_spheres(pore):
    volume = spherical_hole(32, 0.2)
    expected = cubic_array(1 - volume.mean(), pore)
    measured = thermal.tensor(volume, pore, dimensions=3)
    np.testing.assert_allclose(measured, expected * np.eye(3), rtol=0.02, atol=1e-5)


@pytest.mark.parametrize("waves", [(1, 0), (1, 1), (2, -1), (1, 3), (0, 0, 1), (1, -1, 1)])
def test_a_laminate_at_any_angle(waves):
    # Smooth layers have no staircase to spoil them.
    dimensions, normal = len(waves), np.array(waves) / np.linalg.norm(waves)
    side = 128 if dimensions == 2 else 32
    phase = np.tensordot(waves, np.indices((side,) * dimensions)[::-1], 1) / side
    layers = (1 + np.cos(2 * np.pi * phase)) / 2
    across, along = np.sqrt(0.2), 0.6  # The harmonic and the plain mean of 0.2 + 0.8 × layers.
    measured = thermal.tensor(layers, 0.2, dimensions=dimensions)
    expected = along * np.eye(dimensions) - (along - across) * np.outer(normal, normal)
    np.testing.assert_allclose(measured, expected, atol=1e-3)
    values, axes = thermal.principal_axes(measured)
    np.testing.assert_allclose(values, [along] * (dimensions - 1) + [across], atol=2e-3)
    assert abs(axes[-1] @ normal) == pytest.approx(1, abs=1e-5)


def test_empty_layers_at_45_degrees_and_islands():
    layers = np.indices((128, 128)).sum(0) % 64 < 32
    tensors = thermal.tensor(np.array([layers, ~circular_hole(128, 0.3)], float))
    values, axes = thermal.principal_axes(tensors)
    np.testing.assert_allclose(values, [[0.5, 0], [0, 0]], rtol=0.02, atol=1e-6)
    np.testing.assert_allclose(np.abs(axes[0, 0] @ [1, -1]), np.sqrt(2), rtol=1e-5)


def test_the_tensor_obeys_keller_and_ignores_where_the_cell_is_cut():
    y, x = np.indices((128, 128)) - 60
    image = 1.0 * (np.hypot((x + y) / 70, (x - 2 * y) / 50) > 1)
    one, other, moved = thermal.tensor([image, 1 - image, np.roll(image, (5, 50), (0, 1))], 0.2)
    assert abs(one[0, 1]) > 0.005
    np.testing.assert_allclose(one, 0.2 * other / np.linalg.det(other), rtol=0.01)
    np.testing.assert_allclose(moved, one, atol=1e-4)


@pytest.mark.usefixtures("quick_compilation")
def test_the_tensor_of_a_volume_has_the_derivative_of_differences():
    volume = np.random.default_rng(0).random((4, 5, 6))

    def kxz(pore):
        return thermal.tensor(volume, pore, dimensions=3, tolerance=1e-7)[0, 2]

    both = jax.jit(jax.value_and_grad(kxz))
    difference = float(both(0.11)[0] - both(0.09)[0]) / 0.02
    assert float(both(0.1)[1]) == pytest.approx(difference, rel=5e-3)


@pytest.mark.usefixtures("quick_compilation")
def test_multigrid_serves_a_large_image_of_odd_sides():
    image = blobs(0, 0.85, (163, 19))
    for pore in 0, 20:
        measured = thermal.measure(image, pore)
        np.testing.assert_allclose(measured.conductivity, scikit_fem(image, pore), rtol=3e-4)
        assert measured.iterations.max() < 40


def test_multigrid_on_a_volume_is_symmetric_and_nearly_exact():
    def bar(nodes, along, between):
        matrix = along * np.eye(nodes) + between * (np.eye(nodes, k=1) + np.eye(nodes, k=-1))
        matrix[[0, -1], [0, -1]] /= 2
        return matrix

    shape = 18, 17, 84
    fields = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(2, *shape)), 1, axes=(1, 2, 3)
    )
    fields[..., [0, -1]] = 0
    loads = 0
    for axis in range(3):
        bars = [bar(n, 2, -1) if a == axis else bar(n, 2 / 3, 1 / 6) for a, n in enumerate(shape)]
        loads = loads + np.einsum("az,by,cx,nzyx->nabc", *bars, fields, optimize=True)
    solved = np.array([*map(jax.jit(slab_inverse), loads)])
    products = np.einsum("azyx,bzyx->ab", loads, solved)
    np.testing.assert_allclose(products, products.T, atol=1e-5 * products.max())
    np.testing.assert_allclose(np.diag(products), np.sum(loads * fields, (1, 2, 3)), rtol=0.15)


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
        (np.ones((4, 4)), {"dimensions": 3}, "z, y, x"),
        (np.broadcast_to(True, (600,) * 3), {"dimensions": 3}, "512³"),
        (np.ones((4, 4)), {"dimensions": 1}, "dimensions"),
        ("photo.png", {}, "read_image"),
        ([np.ones((2, 2)), np.ones((3, 3))], {}, "differ in size"),
        (np.ones((4, 4)), {"pore_conductivity": -1}, "pore_conductivity"),
        (np.ones((4, 4)), {"tolerance": 0}, "tolerance"),
    ],
)
def test_bad_input_is_named(images, options, message):
    with pytest.raises(InputError, match=message):
        thermal.conductivity(images, **options)
