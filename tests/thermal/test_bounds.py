import numpy as np
import pytest
from scipy import ndimage

from guidejax import thermal
from guidejax.thermal.bounds import broken_bound, hashin_shtrikman_porosities
from guidejax.thermal.maxwell import emptied, filled
from guidejax.thermal.request import Request


def classical(share, inclusion, matrix, dimensions):
    """Hashin and Shtrikman's isotropic bound."""
    return matrix + share / (1 / (inclusion - matrix) + (1 - share) / (dimensions * matrix))


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("pore_conductivity", [0.05, 0.6, 3, 100])
def test_isotropic_bounds_are_the_classical_ones(pore_conductivity, dimensions):
    def porosities(k):
        return hashin_shtrikman_porosities(np.full(dimensions, k), pore_conductivity)

    assert porosities(classical(0.3, pore_conductivity, 1, dimensions))[1] == pytest.approx(0.3)
    assert porosities(classical(0.7, 1, pore_conductivity, dimensions))[0] == pytest.approx(0.3)


@pytest.mark.parametrize("pore_conductivity", [0, 0.1, 1, 20])
def test_no_real_material_is_refused(pore_conductivity):
    rng = np.random.default_rng(0)
    for blur in rng.uniform(0.5, 6, (12, 2)):
        noise = ndimage.gaussian_filter(rng.normal(size=(24, 36)), blur)
        image = noise < np.quantile(noise, rng.uniform(0.3, 0.95))
        layers = np.broadcast_to(image[0], image.shape)
        for solid in image, layers:
            measured, porosity = (
                tuple(thermal.conductivity(solid, pore_conductivity)),
                1 - solid.mean(),
            )
            assert (
                broken_bound(Request(measured, pore_conductivity, (porosity, porosity)), 1e-3)
                is None
            )


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (
            Request((0.8, 0.5), 0, (0.3, 0.3)),
            "between 0 and 0.7, as for layers in series and in parallel (the Wiener",
        ),
        (Request((0.9, 2), 10), "At any porosity, each conductivity lies between 1 and 10"),
        (Request((0.55, 0.95), 0.5), "differ by more than layers"),
        (Request((0.6, 0.6), 0, (0.3, 0.35)), "Hashin–Shtrikman"),
        (Request((1.6, 1.6, 1.6), 10, (0.3, 0.3)), "Hashin–Shtrikman"),
    ],
)
def test_the_broken_bound_is_named(request_, reason):
    assert reason in broken_bound(request_, 0.01)


@pytest.mark.parametrize("pore_conductivity", [0, 0.2, 7, 100])
def test_maxwell_carries_a_shape_to_another_phase_and_back(pore_conductivity):
    spheres = np.full(3, classical(0.2, 0, 1, 3))
    np.testing.assert_allclose(
        filled(spheres, pore_conductivity), classical(0.2, pore_conductivity, 1, 3)
    )
    for empty in np.array([0.4, 0.8]), np.array([0.6, 0.7, 0.75]):
        np.testing.assert_allclose(
            emptied(filled(empty, pore_conductivity), pore_conductivity), empty
        )
