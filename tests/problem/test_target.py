import numpy as np
import pytest

import guidejax as gj

GRID = np.linspace(0, 4, 5)
INF = np.inf


@pytest.mark.parametrize(
    ("target", "lower", "upper"),
    [
        (gj.Target([0, 1, -10, 3, 4], "10%"), [-1, 0, -11, 2, 3], [1, 2, -9, 4, 5]),
        (gj.Target([6, 2], 1, [3, 1]), [-INF, 1, 3, 5, -INF], [INF, 3, 5, 7, INF]),
        (gj.Target([0] * 5, [1, 2, INF, 0, 1]), [-1, -2, -INF, 0, -1], [1, 2, INF, 0, 1]),
        (gj.Target.between([0, 4], None, [0, 4]), GRID, [INF] * 5),
        (
            gj.Target.bands([(0, 2, 1, None), (1.5, None, 0, 3)]),
            [1, 1, 1, 0, 0],
            [INF, INF, 3, 3, 3],
        ),
        (gj.Target([0, 8], 1, [0, 8]).crop(0, 4), GRID - 1, GRID + 1),
        (gj.Target(GRID, 1, GRID * (1 + 1e-6)), GRID - 1, GRID + 1),
    ],
)
def test_the_band_on_a_grid(target, lower, upper):
    np.testing.assert_allclose(target.on(GRID), [lower, upper], atol=1e-9)


def test_coarse_log_and_noisy_targets_pass():
    fine, log = np.linspace(0, 1, 2000), np.geomspace(1, 1e5, 100)
    assert gj.Target([0, 100], 0.1, [0, 1]).contains(100 * fine, fine)
    assert gj.Target(np.ones(200), 1, np.linspace(1, 1000, 200)).on(log).binding.sum() == 60
    noisy = np.random.default_rng(0).normal(0, 0.03, 2000)
    assert gj.Target(noisy, 0.05, fine).on(np.linspace(0, 1, 100)).binding.all()


@pytest.mark.parametrize(
    "target",
    [
        gj.Target.bands([(1.2, 4, None, 0.5)]),
        gj.Target.bands([(1.2, 1.8, -0.5, 0.5), (3, 4, -1, 1)]),
        gj.Target.bands([(0, 4, -1, 1), (2.5, 2.5, 0, 0.3)]),
        gj.Target.between([0, 0, 0.7, 0, 0], None, [0, 1, 1.5, 2, 4]),
        gj.Target([0] * 5, [1, 1, 0.2, 1, 1], [0, 1, 1.5, 2, 4]),
        gj.Target([0] * 4, [2, 0.3, 0.4, 2], [0.5, 1.2, 1.7, 3.5]),
    ],
)
def test_a_requirement_between_two_points_holds_where_it_was_stated(target):
    curves, fine = np.random.default_rng(0).normal(0.2, 0.6, (2000, 5)), np.linspace(0, 4, 41)
    truth = target.on(fine).contains(np.array([np.interp(fine, GRID, y) for y in curves]))
    assert 0 < truth.sum() < target.on(GRID).contains(curves).sum()
    np.testing.assert_array_equal(target.contains(curves, GRID), truth)


def test_a_jump_between_two_points_is_left_to_them():
    fine = np.linspace(0, 4, 401)
    broken = gj.Target(np.where(fine < 2.1, 10 * fine, 0), 1, fine)
    assert broken.contains([0, 10, 20, 0, 0], GRID)


def test_contains():
    target = gj.Target([0, 4], 0.5, [0, 4])
    curves = np.stack([GRID + 0.4, GRID + (GRID == 2), GRID * np.nan])
    assert target.contains(curves, GRID).tolist() == [True, False, False]
    assert target.contains([0.5, 4])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gj.Target([1, 2], 1, [9, 8]).contains([1, 2]), "rising"),
        (lambda: gj.Target([1, 2], -1), "negative"),
        (lambda: gj.Target([1, 2], "-5%"), "negative"),
        (lambda: gj.Target([1, 2], 0), "no width"),
        (lambda: gj.Target([1, 2], "wide"), "not a number"),
        (lambda: gj.Target([1, 2], INF), "nothing"),
        (lambda: gj.Target([1, np.nan], 1), "NaN"),
        (lambda: gj.Target([1, 2], [1, 1, 1]), "shape"),
        (lambda: gj.Target.between([2, 0], [1, 1]), "empty at point 0"),
        (lambda: gj.Target([1, 2], None).on(GRID[:2]), "no tolerance"),
        (lambda: gj.Target([1, 2], 1).on(GRID), "2 points"),
        (lambda: gj.Target([1, 2], 1, [0, 5]).on(GRID), "--crop"),
        (lambda: gj.Target.bands([(0.02, 0.08, 0, 1)]).on(GRID), "covers 0"),
        (lambda: gj.Target(np.ones(9), 1, np.linspace(0, 0.04, 9)).on(GRID), "units"),
        (
            lambda: gj.Target(np.ones(99), 1, np.linspace(0, 0.04, 99)).on(np.linspace(0, 4, 999)),
            "units",
        ),
        (lambda: gj.Target([0, 0, 9, 0, 0], 1, [0, 1, 1.5, 2, 4]).on(GRID), "between two"),
    ],
)
def test_no_requirement_vanishes_and_bad_input_names_its_cause(make, cause):
    with pytest.raises(gj.InputError, match=cause):
        make()


def test_a_share_is_echoed_as_it_was_asked():
    described = gj.Target([1, -4, 2], "10%", [0, 1, 2]).describe()
    assert described == "a curve, to within 10% of its peak (±0.4), from x = 0 to 2"


@pytest.mark.parametrize("rounding", [-1e-6, 0, 1e-6])
@pytest.mark.parametrize("ceilings", [[1, 1, 3, 3], [3, 3, 1, 1]])
def test_both_sides_of_a_step_hold_at_a_point_of_a_rounded_grid(ceilings, rounding):
    target = gj.Target.between(None, ceilings, [0, 2, 2 + 1e-9, 4])
    grid = GRID + rounding * (GRID == 2)
    assert target.contains([[0, 0, 0.9, 0, 0], [0, 0, 1.1, 0, 0]], grid).tolist() == [True, False]


def test_a_jump_at_a_point_is_not_asked_to_be_on_both_sides():
    broken = gj.Target([0, 20, 0, 0], 1, [0, 2, 2 + 1e-9, 4])
    assert broken.contains([0, 10, 20, 0, 0], GRID)
