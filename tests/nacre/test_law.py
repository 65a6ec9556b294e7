import jax
import numpy as np
import pytest

from guidejax import nacre
from guidejax.nacre.law import Law

PARAMETERS = nacre.space().sample(50, seed=4).to_numpy().T
LAW = Law.of(PARAMETERS.astype(np.float32))
integrity_of, traction_of = jax.jit(Law.integrity), jax.jit(Law.traction)


def trilinear(mode, opening):
    stress, gain, *openings = mode
    return np.interp(opening, np.cumsum([0, *openings]), [0, stress, stress + gain, 0])


def as_in_the_paper(law, opening, sliding):
    """Eq. 7, with damage as one less the secant stiffness over the elastic one."""
    modes, separations = (law[:5], law[5:]), np.array([max(opening, 0), abs(sliding)])
    tractions = separations * [mode[0] / mode[2] for mode in modes]
    overload = max(t / mode[0] for t, mode in zip(tractions, modes, strict=True))
    past = max(np.hypot(*separations) * (1 - 1 / overload), 0)
    damage = [1 - trilinear(m, m[2] + past) * m[2] / ((m[2] + past) * m[0]) for m in modes]
    return np.average(damage, weights=tractions)


def test_mixed_mode_damage_follows_the_paper():
    rng = np.random.default_rng(0)
    separation = rng.normal(size=(2, 20, 50)) * rng.choice([0.1, 1, 5], (20, 50))
    expected = [
        [as_in_the_paper(law, *pair) for law, pair in zip(PARAMETERS.T, point.T, strict=True)]
        for point in separation.swapaxes(0, 1)
    ]
    np.testing.assert_allclose(1 - np.asarray(integrity_of(LAW, separation)), expected, atol=2e-6)


@pytest.mark.parametrize("mode", [0, 1])
def test_a_pure_mode_dissipates_its_energy(mode):
    path = np.linspace(0, 7, 2000)
    separation = np.zeros((2, len(path), 50))
    separation[mode] = path[:, None]
    traction = np.asarray(traction_of(LAW, separation, integrity_of(LAW, separation)))[mode]
    np.testing.assert_allclose(np.trapezoid(traction.T, path) / 1000, LAW[mode].energy, rtol=1e-4)


def test_a_broken_interface_resists_only_closing():
    separation = np.array([[-0.1, 0.1], [0.3, 0.3]])[..., None]
    traction = np.array(traction_of(LAW, separation, np.zeros((2, 50))))
    np.testing.assert_allclose(traction[0, 0], -0.1 * PARAMETERS[0] / PARAMETERS[2], rtol=1e-6)
    assert not traction[0, 1].any()
    assert not traction[1].any()
