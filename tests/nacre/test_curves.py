import numpy as np
import pytest

from guidejax import InputError, nacre

RAMP = np.where(np.arange(100) <= 50, 100 * nacre.STRAIN, 0)


def test_properties_of_a_ramp_that_breaks():
    step = 4 / 99
    found = nacre.properties(RAMP).iloc[0]
    assert found["modulus"] == pytest.approx(10)
    assert found["strength"] == pytest.approx(5000 * step)
    assert found["toughness"] == pytest.approx(5000 * step * 51 * step / 200)
    assert found["failure_strain"] == pytest.approx(50.5 * step)


def test_a_curve_that_never_breaks_has_no_free_points():
    assert nacre.properties(nacre.STRAIN)["failure_strain"].isna().all()
    np.testing.assert_allclose(nacre.target(nacre.STRAIN).tolerance, 0.4)


def test_an_unconverged_run_has_no_properties():
    assert nacre.properties(np.full(100, np.nan)).isna().all(axis=None)


@pytest.mark.parametrize(("tolerance", "width"), [("10%", RAMP.max() / 10), (7, 7)])
def test_the_target_frees_the_fracture_window(tolerance, width):
    expected = np.full(100, float(width))
    expected[44:58] = np.inf  # 50.5 ± 6.565 steps
    np.testing.assert_allclose(nacre.target(RAMP, tolerance).tolerance, expected)


@pytest.mark.parametrize(
    ("curve", "message"),
    [(RAMP[:50], "100 strains"), ([RAMP, RAMP], "one curve"), (RAMP * np.nan, "NaN"), ("a", "MPa")],
)
def test_a_bad_target_is_refused(curve, message):
    with pytest.raises(InputError, match=message):
        nacre.target(curve)
