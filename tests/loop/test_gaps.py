"""No design is confirmed on points that the solver left out, and its own grid is no gap."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import guidejax as gj
from guidejax.loop.gaps import given_points

GRID = np.linspace(0, 20, 21)
COSINE = 10 - 10 * np.cos(np.linspace(0, np.pi, 25))


def missing(x, grid=GRID):
    return np.flatnonzero(~given_points(grid, np.unique(x), 0.02 * np.gradient(grid))).tolist()


@pytest.mark.parametrize(
    "lost",
    [
        [7],
        [1],
        [19],
        [7, 8, 9],
        [1, 5, 7, 11, 15],
        [7, 9, 11, 13],
        [3, 5, 12, 13],
        [1, 3, 4, 6, 7, 9, 10, 11, 14, 16, 17],
        range(1, 20),
    ],
)
@pytest.mark.parametrize("grid", [GRID, GRID**2, np.geomspace(1e-3, 1, 21)])
def test_points_that_are_left_out_of_the_runs_grid_are_missing(grid, lost):
    assert missing(np.delete(grid, lost), grid) == list(lost)


@pytest.mark.parametrize(
    ("x", "lost"),
    [
        (np.delete(np.arange(0, 21, 2), 4), [7, 8, 9]),
        (np.delete(np.arange(-4, 25), [11, 12]), [7, 8]),
        (np.delete(np.linspace(0, 20, 61).round(2), [20, 21, 22]), [7]),
        (np.delete(np.linspace(0, 20, 9), 3), [6, 7, 8, 9]),
        (np.delete(COSINE, 12), [9, 10, 11]),
        (np.delete(np.geomspace(1, 20, 12), 8), [0, 7, 8, 9, 10, 11]),
        ([0, 0.7, 1.1, 2.3, 2.9, 17.5, 18.1, 19.4, 20], list(range(3, 18))),
    ],
)
def test_so_are_those_in_a_hole_of_the_solvers_own_sweep(x, lost):
    assert missing(x) == lost


def van_der_pol(method):
    def slope(_, y):
        return y[1], 3 * (1 - y[0] ** 2) * y[1] - y[0]

    return solve_ivp(slope, (0, 20), [2, 0], method=method).t


@pytest.mark.parametrize(
    "x",
    [
        GRID[::2],
        [*GRID[::3], 20],
        np.linspace(0, 20, 7).round(),
        np.linspace(0, 20, 8).round(2),
        [*range(0, 12, 2), *np.arange(12, 20.1, 0.5)],
        [*range(0, 21, 2), *np.arange(2, 6, 0.25)],
        [0, *np.geomspace(0.01, 20, 15)],
        COSINE,
        np.cumsum([0, 8, 8, 4, 4, 4, 2, 2, 4, 2, 1, 1, 1, 1, 2, 4, 2, 2, 4, 4, 4]) * 20 / 64,
        [0, 20, *np.random.default_rng(0).uniform(0, 20, 25)],
        *map(van_der_pol, ("RK45", "BDF", "LSODA")),
    ],
)
def test_a_coarser_graded_or_adaptive_grid_has_no_gaps(x):
    assert missing(x) == []


@pytest.mark.usefixtures("blind")
@pytest.mark.parametrize("fill", [None, 0])
def test_a_gap_fails_a_run_only_where_the_target_has_a_limit(runs, target, fill, tmp_path):
    def solver(design):
        kept = np.delete(np.arange(12), [8, 9] if design.x1 > 1 else [])
        return runs.grid[kept], target.curve[kept]

    options = {"budget": 8, "fill": fill, "journal": tmp_path / "journal"}
    result = gj.refine(runs, target, solver, **options)
    gapped = result.history.x1 > 1
    assert 0 < len(result.designs) == (~gapped).sum() < 8
    assert result.history.failure[gapped].str.contains("leaves out 2 point").all()
    assert len(gj.refine(runs, target.crop(0, 0.5), solver, **options).designs) == 8


@pytest.mark.usefixtures("blind")
def test_a_fill_of_zero_is_a_value_like_any_other(runs):
    high = gj.Dataset(runs.designs, runs.responses + 1000, runs.grid)
    loop = gj.Loop(high, gj.Target(high.responses[0], 0.1, high.grid), fill=0)
    loop.tell(loop.ask().index[0], (high.grid[:6], np.full(6, 1000)))
    assert loop.result().data.responses[-1].tolist() == [1000] * 6 + [0] * 6
