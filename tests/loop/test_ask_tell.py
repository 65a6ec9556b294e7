"""Runs that are told late, out of order and by other processes; and a start from nothing."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.stats import qmc

import guidejax as gj

pytestmark = pytest.mark.usefixtures("blind")

SPACE = gj.Space(dict.fromkeys(["x1", "x2", "x3"], (0.5, 1.5)))


@pytest.fixture
def reopen(runs, target, tmp_path):
    return lambda data=runs: gj.Loop(data, target, journal=tmp_path / "journal")


def test_runs_are_told_days_later_in_any_order_by_other_loops(reopen, simulate, blind):
    first = reopen()
    designs = first.ask(6)
    assert designs.index.tolist() == [1, 2, 3, 4, 5, 6]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda run: reopen().tell(run, simulate(designs.loc[run])), [5, 1, 3]))
    reopen().tell(2, failure="cracked")
    reopen().withdraw(6)
    pd.testing.assert_frame_equal(first.pending, designs.loc[[4]])
    assert len(blind.fits) == 1
    assert first.ask(2).index.tolist() == [7, 8]
    assert (len(blind.fits[-1]), blind.running[-1].tolist()) == (123, [list(designs.loc[4])])
    first.tell(6, simulate(designs.loc[6]))  # It was made after all.
    result = reopen().result()
    np.testing.assert_allclose(result.data.responses[120:], simulate(designs.loc[[1, 3, 5, 6]]))
    assert result.history.set_index("run").failure[2] == "cracked"
    assert "Still pending: 3" in result.message


def test_two_loops_on_one_journal_never_hand_out_the_same_design(reopen):
    loops = reopen(SPACE), reopen(SPACE)
    designs = pd.concat([loop.ask(3) for loop in loops * 3])
    assert (len(designs.drop_duplicates()), designs.index.tolist()) == (18, list(range(1, 19)))


def test_designs_in_stock_need_no_fit_and_no_search(runs, target, simulate, blind):
    loop = gj.Loop(runs, target)
    for _ in range(3):
        ((run, design),) = loop.ask(refit=False).iterrows()
        loop.tell(run, simulate(design))
    assert (len(blind.fits), len(blind.running)) == (1, 1)
    loop.ask(), loop.ask()
    assert (len(blind.fits), len(blind.running)) == (2, 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((9, np.zeros(12)), "9 is none"),
        ((1, np.zeros(12)), "already been told"),
        ((2,), "either"),
        ((2, np.zeros(11)), "12 values"),
        ((2, np.full(12, np.nan)), "NaN"),
        ((2, np.full(12, 1e4)), "other units"),
        ((2, {"force": np.zeros(12), "mass": 1}), "force"),
    ],
)
def test_what_cannot_be_used_is_refused_and_the_run_stays_pending(reopen, arguments, cause):
    (loop := reopen()).ask(2)
    loop.tell(1, np.zeros(12))
    with pytest.raises(gj.InputError, match=cause):
        loop.tell(*arguments)
    assert reopen().pending.index.tolist() == [2]


def test_the_first_designs_are_the_centre_and_an_even_spread(target, simulate):
    first = gj.propose(SPACE, target, 8)
    assert (first.iloc[0].tolist(), "whole space" in first.attrs["message"]) == ([1, 1, 1], True)
    few = gj.Dataset(first[:5], simulate(first[:5]), target.grid, space=SPACE)
    both = pd.concat([first, gj.propose(few, target, 25, pending=first[5:])], ignore_index=True)
    pd.testing.assert_frame_equal(both, gj.propose(SPACE, target, 33))
    chance = [qmc.discrepancy(np.random.default_rng(seed).random((33, 3))) for seed in range(20)]
    assert qmc.discrepancy(both - 0.5) < min(chance)


@pytest.mark.parametrize(
    ("parameters", "constraints", "count"),
    [
        ({"a": (0, 1), "b": (0, 1), "c": (0, 1)}, ["a + b + c == 1", "a > 0.6"], 30),
        ({"a": (0, 1), "b": (0, 1)}, ["a + b < 0.05"], 30),
        ({"r": gj.Real(1e-9, 1e-3, log=True), "metal": ["Au", "Ag"]}, [], 30),
        ({"n": gj.Integer(1, 4), "metal": ["Au", "Ag", "Cu"]}, [], 12),
    ],
)
def test_any_space_is_filled_with_distinct_designs_within_it(
    parameters, constraints, count, target
):
    space = gj.Space(parameters, constraints)
    designs = gj.propose(space, target, 30)
    assert space.contains(designs).all()
    assert len(designs) == len(designs.drop_duplicates()) == count


def test_a_loop_from_nothing_takes_the_first_grid_and_resumes(target, simulate, blind, tmp_path):
    def solver(design):
        if design.x1 > 1.3:
            raise ArithmeticError
        return pd.DataFrame({"t (s)": target.grid, "U (V)": simulate(design)})[::-1]

    options = {"batch": 4, "journal": tmp_path / "journal"}
    gj.refine(SPACE, target, solver, budget=16, **options)
    result = gj.refine(SPACE, target, solver, budget=20, **options)
    assert min(map(len, blind.fits)) >= 10 < result.history.claimed.isna().sum() < 20
    assert len(result.data) + len(result.data.failed) == 20
    assert result.data.layout["y"].axes == ("t (s)", "U (V)")
    np.testing.assert_allclose(result.data.grid, target.grid)
    np.testing.assert_allclose(result.data.responses, simulate(result.data.designs))


def test_values_without_their_x_stop_a_loop_from_nothing_at_once(target, simulate, tmp_path):
    def counted(design):
        calls.append(design)
        return simulate(design)

    calls, limit = [], gj.Target.bands([(0.2, 0.6, None, 0)])
    options = {"budget": 10, "journal": tmp_path / "journal"}
    with pytest.raises(gj.InputError, match="grid="):
        gj.refine(SPACE, limit, counted, **options)
    assert len(calls) == 1
    result = gj.refine(SPACE, limit, counted, grid=target.grid, **options)
    assert (len(result.data), result.data.designs.iloc[0].tolist()) == (10, [1, 1, 1])


def test_a_simulator_that_never_works_stops_a_loop_from_nothing(target):
    with pytest.raises(gj.InputError, match=r"never worked.*ZeroDivision"):
        gj.refine(SPACE, target, lambda _: 1 / 0, budget=100)
