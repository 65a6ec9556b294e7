"""The journal: nothing is lost, nothing is repeated, and nothing is mixed."""

import errno
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import guidejax as gj
from guidejax.loop.campaign import Campaign
from guidejax.loop.job import Job
from guidejax.storage.journal import Journal

pytestmark = pytest.mark.usefixtures("blind")


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "deep" / "journal.jsonl"


@pytest.fixture
def calls():
    return []


@pytest.fixture
def loop(runs, target, simulate, journal, calls):
    def counted(design):
        counted.fault(design)  # Like an outage, a fault is no part of what the function is.
        calls.append(tuple(design))
        return simulate(design)

    def run(budget, fault=lambda design: None, data=runs):
        counted.fault = fault
        return gj.refine(data, target, counted, budget=budget, batch=5, journal=journal)

    return run


def test_an_interrupt_loses_no_run_and_a_restart_repeats_none(loop, calls):
    def interrupt(_):
        if len(calls) == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loop(12, interrupt)
    result = loop(12)
    assert len(calls) == len(set(calls)) == 12
    np.testing.assert_array_equal(result.data.designs[120:], calls)
    assert len(loop(12).history) == len(calls) == 12


def test_without_a_journal_an_interrupt_still_loses_no_run(
    runs, target, simulate, calls, tmp_path, monkeypatch
):
    def interrupted(design):
        calls.append(design)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return simulate(design)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(KeyboardInterrupt) as stop:
        gj.refine(runs, target, interrupted, budget=4)
    (kept,) = tmp_path.glob("*/journal.jsonl")
    assert str(kept) in stop.value.__notes__[0]
    assert len(gj.refine(runs, target, interrupted, budget=4, journal=kept).data) == 124
    assert len(calls) == 5
    gj.refine(runs, target, simulate, budget=4)
    assert list(tmp_path.iterdir()) == [kept.parent]


def test_a_journal_cut_at_any_byte_keeps_its_whole_lines(loop, journal):
    loop(2)
    whole = journal.read_bytes()
    for cut in range(whole.index(b"\n"), len(whole) + 1, 7):
        journal.write_bytes(whole[:cut])
        kept = [json.loads(line) for line in whole[: whole[: cut + 1].rindex(b"\n")].splitlines()]
        with (file := Journal(journal, list)).locked(0) as entries:
            assert entries == kept[1:]
            file.append({"next": 1})
        assert list(map(json.loads, journal.read_bytes().splitlines())) == [*kept, {"next": 1}]


def test_runs_that_are_given_back_count_once_in_any_order_of_columns(loop):
    grown = loop(5).data
    assert len(loop(8, data=grown).data) == 128
    shuffled = gj.Dataset(grown.designs[["x3", "x1", "x2"]], grown.responses, grown.grid)
    assert len(loop(8, data=shuffled).data) == 128


def test_another_problem_is_refused_and_the_journal_untouched(loop, runs, target, journal):
    loop(3)
    before = journal.read_bytes()
    renamed = gj.Dataset(runs.designs.rename(columns={"x1": "a"}), runs.responses, runs.grid)
    finer = gj.Dataset(runs.designs, runs.responses, runs.grid**2)
    command = gj.Command([sys.executable, "{design}", "{curve}"])
    for attempt, cause in (
        (lambda: loop(5, data=renamed), "other parameters"),
        (lambda: loop(5, data=finer), "another grid"),
        (lambda: gj.refine(runs, target, command, budget=5, journal=journal), "another command"),
    ):
        with pytest.raises(gj.InputError, match=cause):
            attempt()
    assert journal.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a,b\n1,2", "not a journal"),
        (b'{"format": "guidejax journal", "version": 3}\n', "newer"),
        (b'{"format": "guidejax journal", "version": 1}\n{"eve\n{}\n', "Line 2"),
        (b'{"format": "guidejax journal", "version": 1}\n{"event": "run"}\n', "damaged"),
        (b'{"format": "guidejax journal", "version": 2}\n{"event": "run"}\n', "damaged"),
    ],
)
def test_a_file_that_cannot_be_resumed_is_left_alone(loop, journal, content, cause):
    journal.parent.mkdir()
    journal.write_bytes(content)
    with pytest.raises(gj.InputError, match=cause):
        loop(3)
    assert journal.read_bytes() == content


def test_two_loops_cannot_share_a_journal(loop, journal):
    with Journal(journal, list).locked(0), pytest.raises(gj.InputError, match="in use"):
        loop(3)


def test_failures_are_recorded_and_count_toward_the_budget(loop, tmp_path):
    def fragile(design):
        if design.x1 > 1.2:
            raise ArithmeticError("diverged")

    loop(15, fragile)
    result = loop(15)
    failed = result.history[result.history.failure == "ArithmeticError: diverged"]
    assert 0 < len(failed) == (result.history.x1 > 1.2).sum() == 135 - len(result.data)
    result.save(tmp_path / "out")
    with pytest.warns(UserWarning, match="as failed"):
        again = gj.read_dataset(tmp_path / "out/runs.csv")
    np.testing.assert_allclose(again.failed, failed[["x1", "x2", "x3"]])
    np.testing.assert_allclose(again.responses, result.data.responses)


def test_a_broken_simulator_stops_the_loop_and_costs_no_budget(loop):
    tried = []

    def unlicensed(design):
        tried.append(design)
        raise OSError("no licence")

    with pytest.raises(gj.InputError, match=r"known to work.*no licence"):
        loop(50, unlicensed)
    assert len(tried) == 4
    result = loop(6)
    assert (len(result.data), len(result.data.failed)) == (126, 0)


def test_failures_stand_if_a_known_design_still_works(loop, runs):
    def fussy(design):
        if design.x1 not in runs.designs.x1.to_numpy():
            raise ValueError

    result = loop(6, fussy)
    assert (len(result.history), len(result.data.failed), len(result.data)) == (6, 5, 120)


def test_an_outage_at_the_end_of_the_budget_is_undone_by_a_restart(loop, calls):
    def expiring(_):
        if len(calls) >= 4:
            raise OSError("no licence")

    assert len(loop(12, expiring).data.failed) == 8
    result = loop(14)
    assert (len(result.data), len(result.data.failed), len(set(calls))) == (134, 0, 14)


def test_fill_applies_to_the_runs_already_made(runs, target, simulate, journal):
    def short(design):
        return runs.grid[:9], simulate(design)[:9]

    with pytest.raises(gj.InputError, match="--fill"):
        gj.refine(runs, target, short, budget=9, journal=journal)
    for fill in (0, 1):
        result = gj.refine(runs, target, short, budget=4, journal=journal, fill=fill)
        assert result.data.responses[120:, 9:].tolist() == [[fill] * 3] * 3


def test_a_command_that_never_gave_a_curve_may_be_mended(runs, target, simulate, journal):
    typo = gj.Command([sys.executable, "--typo", "{design}", "{curve}"])
    assert len(gj.refine(runs, target, typo, budget=2, journal=journal).data.failed) == 2
    for _ in range(2):
        result = gj.refine(runs, target, simulate, budget=2, journal=journal)
        assert (len(result.data), len(result.data.failed)) == (122, 0)


def test_labels_and_outages_in_a_journal_of_format_1_open(tmp_path):
    (tmp_path / "old").write_text(
        '{"format": "guidejax journal", "version": 1}\n'
        '{"event": "setup", "parameters": ["metal", "n"], "simulator": null, "x": [0.0, 1.0]}\n'
        '{"event": "run", "round": 1, "place": 0, "design": {"n": 2, "metal": "Au"},'
        ' "claimed": 0.5, "y": [1.0, 2.0]}\n'
        '{"event": "run", "round": 1, "place": 1, "design": {"n": 2, "metal": "Ag"},'
        ' "claimed": 0.5, "y": [1.0, null]}\n'
        '{"event": "run", "round": 2, "place": 0, "design": {"n": 4, "metal": "Au"},'
        ' "claimed": null, "failure": "down"}\n'
        '{"event": "outage", "since": 2, "cause": "down"}\n'
    )
    start = gj.Dataset(pd.DataFrame({"n": [1, 5], "metal": ["Ag", "Au"]}), np.eye(2))
    campaign = Campaign(Job.of(start, gj.Target([1, 2], 0.1), space=start.space), tmp_path / "old")
    with campaign.up_to_date():
        data = campaign.dataset(campaign.runs)
    assert data.to_pandas().iloc[2].tolist() == [2, "Au", 1.0, 2.0]
    assert data.failed.to_numpy().tolist() == [[2, "Ag"]]


def test_a_journal_of_the_first_release_resumes_without_its_full_disk(
    loop, runs, target, journal, calls
):
    journal.parent.mkdir()
    stored = Path(shutil.copy(Path(__file__).parent / "stored/format-1.jsonl", journal)).read_text()
    curves = [entry["y"] for entry in map(json.loads, stored.splitlines()) if "y" in entry]
    assert (len(gj.Loop(runs, target, journal=journal).pending), journal.read_text()) == (0, stored)
    loop(7)
    result = loop(8)
    assert (len(calls), len(curves), '"version": 2' in journal.read_text()) == (3, 4, True)
    assert result.history.claimed[0] == 0.875122558473091
    assert result.data.responses[120:124].tolist() == curves
    assert set(result.history.failure) == {"", "ArithmeticError: diverged"}
    assert "7 were read from the journal and 1 made now" in result.message


def test_a_full_disk_stops_the_loop_and_fails_no_design(loop, calls):
    def filling(_):
        if len(calls) == 6:
            raise OSError(errno.ENOSPC, "There is not enough space on the disk")

    with pytest.raises(gj.InputError, match=r"no design is blamed.*not enough space"):
        loop(7, filling)
    result = loop(7)
    assert (len(calls), len(result.data), len(result.data.failed)) == (7, 127, 0)


def test_another_function_is_refused_and_an_edit_that_keeps_the_curves_is_not(
    runs, target, simulate, journal
):
    def refine(function):
        return gj.refine(runs, target, function, budget=4, journal=journal)

    def scaled(factor):
        return lambda design: factor * simulate(design)

    assert "journal" not in refine(scaled(1)).message
    before = journal.read_bytes()
    for other, cause in (scaled(1.001), "differs by"), (lambda design: 1 / 0, "ZeroDivision"):
        with pytest.raises(gj.InputError, match=f"another simulator.*{cause}"):
            refine(other)
    assert journal.read_bytes() == before

    def logged(design):
        logged.calls += 1
        return simulate(design)

    logged.calls = 0
    for _ in range(2):
        assert "4 were read from the journal and none made now" in refine(logged).message
    assert logged.calls == 1


def test_noise_is_not_taken_for_another_function(runs, target, simulate, journal):
    def refine(shift, seed):
        def noisy(design):
            return simulate(design) + shift + 0.01 * rng.normal(size=12)

        rng = np.random.default_rng(seed)
        return gj.refine(runs, target, noisy, budget=2, journal=journal)

    refine(0, seed=0)
    assert refine(1e-9, seed=1).diagnostics["replayed"] == 2
    with pytest.raises(gj.InputError, match="another simulator"):
        refine(0.2, seed=2)


def test_a_command_whose_script_gives_other_curves_is_refused(runs, target, journal, tmp_path):
    def refine(level):
        script.write_text(f"import sys; open(sys.argv[2], 'w').write('y\\n' + '{level}\\n' * 12)")
        return gj.refine(runs, target, command, budget=1, journal=journal)

    script = tmp_path / "solver.py"
    command = gj.Command([sys.executable, script, "{design}", "{curve}"])
    assert len(refine(0.5).data) == 121
    with pytest.raises(gj.InputError, match=r"differs by up to 0\.2"):
        refine(0.7)


def test_the_failures_of_a_function_that_never_gave_a_curve_are_forgotten(
    runs, target, simulate, journal
):
    assert len(gj.refine(runs, target, lambda _: None, budget=2, journal=journal).data.failed) == 2
    assert len(gj.refine(runs, target, simulate, budget=2, journal=journal).data) == 122
