import jax
import numpy as np
import pytest
import skfem
from matplotlib.figure import Figure
from skfem.models.elasticity import linear_elasticity

from guidejax import InputError, nacre
from guidejax.nacre import solver
from guidejax.report.cracks import draw_cracks
from guidejax.runtime.batching import batch_map

TYPICAL = np.array([175, 60, 0.24, 2.3, 2.1] * 2)
HEIGHT = 0.002
CONSTRAINED_MODULUS = 1e5 / (1 - 0.28**2)


def two_grains(width, tilt=0.0):
    """One interface. The grains are so thin that they hardly stretch."""
    vertices = [[0, 0], [1, 0], [1, 0.5 + tilt], [0, 0.5 - tilt], [1, 1], [0, 1]]
    return nacre.Specimen(np.multiply(vertices, (width, HEIGHT)), [[0, 1, 2, 3], [3, 2, 4, 5]])


def changed(**values):
    return nacre.space().table(TYPICAL).assign(**values)


@pytest.fixture(scope="module")
def runs():
    return nacre.analyse(nacre.space().sample(16, seed=5))


def test_a_single_interface_follows_its_law_and_dissipates_its_energy():
    run = nacre.analyse([100, 40, 0.01, 0.03, 0.03, 150, 20, 0.02, 0.05, 0.01], two_grains(1))
    tractions = np.array([0, 100, 140, 0])
    stretch = np.array([0, 0.01, 0.04, 0.07]) + tractions / CONSTRAINED_MODULUS * HEIGHT * 1000
    expected = np.interp(nacre.STRAIN * HEIGHT * 10, stretch, tractions)
    loaded = expected > 0.03 * 140
    np.testing.assert_allclose(run.curves[0, loaded], expected[loaded], atol=0.5)
    assert run.normal_energy[0] == pytest.approx(6.2e-3)
    assert run.toughness[0] * HEIGHT == pytest.approx(6.2e-3, rel=3e-3)
    assert run.cracked.all()


def test_an_inclined_interface_mixes_both_stiffnesses():
    run = nacre.analyse([10, 1, 1, 1, 1, 30, 1, 1, 1, 1], two_grains(HEIGHT, tilt=0.25))
    cosine, sine = np.array([2, 1]) / 5**0.5
    stiffness = (10 * cosine**2 + 30 * sine**2) / cosine
    np.testing.assert_allclose(run.curves[0], stiffness * nacre.STRAIN * HEIGHT * 10, rtol=2e-3)
    np.testing.assert_allclose(run.mode_ratio[0], 2, rtol=5e-3)
    assert run.damage.max() < 1e-6


@pytest.mark.slow
def test_rigid_interfaces_give_the_modulus_of_a_gripped_solid_plate():
    basis = skfem.Basis(skfem.MeshQuad().refined(4), skfem.ElementVector(skfem.ElementQuad2()))
    stiffness = linear_elasticity(100 * 0.28 / (1 - 0.28**2), 100 / 2.56).assemble(basis)
    bottom, top = (basis.get_dofs(lambda x, y=y: x[1] == y) for y in (0, 1))
    moved = basis.zeros()
    moved[top.all("u^2")] = 1
    moved = skfem.solve(*skfem.condense(stiffness, x=moved, D=np.append(bottom.all(), top.all())))

    rigid = nacre.analyse([150, 0, 3e-4, 1e-4, 1e-4] * 2)
    assert rigid.modulus[0] == pytest.approx(moved @ stiffness @ moved, rel=5e-3)


@pytest.mark.slow
def test_halving_the_step_changes_little(runs):
    finer = nacre.analyse(runs.designs, refinement=2)
    assert (finer.steps > 1.3 * runs.steps).all()
    np.testing.assert_allclose(runs.modulus, finer.modulus, rtol=3e-3)
    np.testing.assert_allclose(runs.strength, finer.strength, rtol=0.01)
    np.testing.assert_allclose(runs.failure_strain, finer.failure_strain, rtol=0.05)
    for coarse, fine in zip(runs.curves, finer.curves, strict=True):
        assert nacre.target(fine, "5%").contains(coarse)


def test_curves_have_the_papers_statistics(runs):
    assert ((runs.strength > 140) & (runs.strength < 370)).all()
    assert ((runs.failure_strain > 0.8) & (runs.failure_strain < 3.2)).all()
    assert (runs.mode_ratio[:, -1] > 1).all()
    assert ((runs.damage >= 0) & (runs.damage <= 1)).all()


def test_a_crack_crosses_the_specimen(runs):
    spans = np.sort(runs.specimen.vertices[runs.specimen.interfaces, 0])
    across = np.linspace(0.01, 0.99, 50)[:, None]
    for cracked in runs.cracked:
        assert ((spans[cracked, 0] <= across) & (across <= spans[cracked, 1])).any(1).all()
        assert cracked.mean() < 0.2


@pytest.mark.slow
def test_stiff_soft_and_brittle_laws_converge():
    laws = TYPICAL * np.ones((4, 1))
    laws[0, [2, 7]] = 0.02
    laws[1, [0, 1, 5, 6]] /= 1000
    laws[2, [4, 9]] = 1e-6
    laws[3, [1, 6]] = 0
    # One at a time, since a batch would take as many steps as the stiffest for all of its width.
    far = nacre.properties(np.concatenate([nacre.simulate(law) for law in laws]))
    assert 85 < far.modulus[0] < 100
    assert (np.abs(far.strength / (laws[:, 0] + laws[:, 1]) - 1.1) < 0.15).all()
    assert np.isfinite(far.failure_strain).all()


def test_the_start_of_loading_does_not_break_a_very_stiff_law():
    laws = [TYPICAL * np.where(np.isin(range(10), stiff), 1e-5, 1) for stiff in (2, 7, [2, 7])]
    with pytest.warns(nacre.ConvergenceWarning, match="3 of 3"):
        nacre.analyse(np.array(laws), max_steps=1500)


@pytest.mark.slow
def test_very_stiff_crack_faces_come_to_rest():
    law = [202.38632, 69.476425, 4.9924594e-4, 3.9756546, 3.3800318]
    law += [36.899185, 68.181023, 0.11285709, 3.9718392, 1.319554]
    assert nacre.analyse(law, max_steps=400_000).failure_strain[0] == pytest.approx(1.4, rel=0.15)


@pytest.mark.slow
def test_a_curve_does_not_depend_on_its_batch(runs, monkeypatch):
    monkeypatch.setattr(solver, "_GRAINS_AT_ONCE", 0)
    rows = np.r_[np.full(64, runs.steps.argmin()), runs.steps.argsort()[:3]]
    shuffled = runs.designs.iloc[rows, ::-1].assign(note="ignored")
    np.testing.assert_array_equal(nacre.simulate(shuffled), runs.curves[rows])
    alone = nacre.simulate(runs.designs.iloc[0])
    np.testing.assert_allclose(alone, runs.curves[:1], atol=0.05)


def test_an_unconverged_run_is_reported_and_spares_the_rest():
    laws = [TYPICAL, changed(yield_opening_n=1e-6).iloc[0]]
    with pytest.warns(nacre.ConvergenceWarning, match=r"1 of 2 runs .* row\(s\) 1 "):
        partial = nacre.analyse(np.array(laws), max_steps=6000)
    assert partial.to_pandas()["converged"].tolist() == [True, False]
    for values in (partial.curves, partial.damage, partial.mode_ratio, partial.strength):
        assert np.isfinite(values[0]).all()
        assert np.isnan(values[1]).all()
    with pytest.raises(InputError, match="did not converge"):
        draw_cracks(Figure().subplots(), partial, 1)


def test_the_drawing_shows_the_runs_damage_and_cracks(runs):
    axes = Figure().subplots()
    shaded = draw_cracks(axes, runs, 3)
    np.testing.assert_array_equal(shaded.get_array(), runs.damage[3])
    cracks = runs.specimen.vertices[runs.specimen.interfaces[runs.cracked[3]]]
    np.testing.assert_array_equal(axes.collections[-1].get_segments(), cracks)


@pytest.mark.slow
def test_double_precision_mode_changes_nothing(runs):
    with jax.enable_x64():
        np.testing.assert_allclose(nacre.simulate(runs.designs[:1]), runs.curves[:1], atol=0.05)


def test_no_designs_give_no_curves():
    assert nacre.simulate(np.empty((0, 10))).shape == (0, 100)


@pytest.mark.parametrize(
    ("designs", "message"),
    [
        (TYPICAL[:9], "shape"),
        (changed().drop(columns="yield_stress_s"), "yield_stress_s"),
        (changed(yield_opening_s=np.nan), "yield_opening_s"),
        (changed(softening_opening_n=0), "softening_opening_n = 0"),
        (changed(hardening_stress_n=-1), "hardening_stress_n = -1"),
        (changed(yield_stress_n=2e8), "in MPa"),
        (changed(hardening_opening_s=0.01), "hardening_opening_s < yield_stress_s"),
    ],
)
def test_bad_designs_are_refused(designs, message):
    with pytest.raises(InputError, match=message):
        nacre.simulate(designs)


def test_an_accelerator_gets_the_same_runs_in_one_trip(monkeypatch):
    law, trips = [100, 40, 0.01, 0.03, 0.03, 150, 20, 0.02, 0.05, 0.01], []
    monkeypatch.setattr(solver, "batch_map", lambda *a, **k: trips.append(a) or batch_map(*a, **k))
    usual = nacre.analyse(law, two_grains(1))
    assert len(trips) > 1
    trips.clear()
    monkeypatch.setattr(solver, "on_accelerator", lambda: True)
    np.testing.assert_allclose(nacre.simulate(law, two_grains(1)), usual.curves, atol=0.05)
    assert len(trips) == 1
