"""Workers that never wait, and stops of every kind that lose no run."""

import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import count
from multiprocessing import get_context

import numpy as np
import pandas as pd
import psutil
import pytest

import guidejax as gj
from guidejax.cli.cluster import Runners
from guidejax.loop.campaign import Campaign
from guidejax.loop.dask_workers import DaskWorkers

pytestmark = pytest.mark.usefixtures("blind")


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal"


@pytest.fixture
def refine(runs, target, journal):
    return partial(gj.refine, runs, target, journal=journal, surrogate=gj.GP())


def ended(journal):
    """The numbers of the runs in a journal, in the order in which they ended."""
    entries = map(json.loads, journal.read_text().split("\n")[1:-1])
    return [entry["number"] for entry in entries if entry["event"] == "run"]


def test_no_worker_waits_for_a_slow_run_and_no_fold_moves_when_it_ends(
    refine, simulate, journal, blind
):
    first = threading.Lock()

    def slow_at_first(design):
        if first.acquire(blocking=False):
            wait_until(lambda: len(ended(journal)) == 11 and len(blind.fits) > 1)
        return simulate(design)

    with ThreadPoolExecutor(2) as pool:
        result = refine(slow_at_first, budget=12, batch=4, executor=pool, overlap=True)
    slow = result.history.set_index("run").loc[ended(journal)[-1]][["x1", "x2", "x3"]]
    assert all(slow.tolist() in running.tolist() for running in blind.running[1:])
    assert len(blind.running) > 1
    assert blind.fits[-1].designs.x1.tolist().index(slow.x1) >= len(blind.fits[1]) > 120
    for earlier, later in zip(blind.fits, blind.fits[1:], strict=False):
        pd.testing.assert_frame_equal(earlier.designs, later.designs[: len(earlier)])
    np.testing.assert_allclose(result.data.responses[120:], simulate(result.data.designs[120:]))


def test_runs_go_on_during_a_refit_but_one_model_gets_only_half_of_the_budget(
    refine, simulate, journal, blind
):
    def second_fit_outlasts_the_stock():
        if len(blind.fits) == 2:
            refitting.set()
            wait_until(lambda: len(ended(journal)) == 10)

    def held_until_the_refit(design):
        assert next(calls) < 3 or refitting.wait(100)
        return simulate(design)

    blind.during_fit, refitting, calls = second_fit_outlasts_the_stock, threading.Event(), count()
    with ThreadPoolExecutor(3) as pool:
        result = refine(held_until_the_refit, budget=20, batch=4, executor=pool, overlap=True)
    assert len(blind.fits[1]) <= 123
    assert (len(result.data), (result.history["round"] == 1).sum()) == (140, 10)


def test_quick_runs_wait_for_each_refit_and_slow_ones_do_not(runs, target, monkeypatch):
    def simulate(_):
        return target.curve  # The workers would not run ahead of a model whose designs miss.

    def rounds(workers):
        with ThreadPoolExecutor(workers) as pool:
            result = gj.refine(
                runs, target, simulate, budget=24, batch=4, executor=pool, surrogate=gj.GP()
            )
        return result.history

    alone = gj.refine(runs, target, simulate, budget=24, batch=4).history
    assert (
        rounds(2)["round"].tolist() == alone["round"].tolist() == np.repeat(range(1, 7), 4).tolist()
    )
    monkeypatch.setattr("guidejax.loop.pace.QUICK_LOOP", 0)
    pd.testing.assert_frame_equal(rounds(1), alone)
    assert rounds(2)["round"].tolist() != alone["round"].tolist()


def test_a_model_whose_designs_work_is_not_refitted_until_the_end(refine, target, blind):
    refine(lambda _: target.curve, budget=12, batch=4)
    assert (list(map(len, blind.fits)), len(blind.running)) == ([120, 132], 3)


def test_an_outage_during_a_refit_stops_the_workers_and_costs_no_budget(refine, simulate):
    def expiring(design):
        if next(calls) >= 4:
            raise OSError("no licence")
        return simulate(design)

    calls = count()
    with ThreadPoolExecutor(3) as pool, pytest.raises(gj.InputError, match="no licence"):
        refine(expiring, budget=100, batch=4, executor=pool, overlap=True)
    assert next(calls) < 20
    assert len(refine(simulate, budget=6).data) == 126


def test_an_interrupt_during_a_refit_keeps_the_runs_under_way(refine, simulate, journal, blind):
    def interrupt():
        if len(blind.fits) == 2:
            interrupted.set()
            raise KeyboardInterrupt

    def held(design):
        started.append(design)
        assert len(started) <= 2 or interrupted.wait(100)
        return simulate(design)

    blind.during_fit, interrupted, started = interrupt, threading.Event(), []
    with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
        refine(held, budget=40, batch=2, executor=pool, overlap=True)
    assert len(ended(journal)) == len(started) >= 2


def test_solvers_that_an_interrupt_ends_before_a_refit_notices_are_not_failures(
    refine, simulate, journal, blind
):
    def late_interrupt():
        if len(blind.fits) == 2:
            pressed.set()
            wait_until(lambda: '"failure"' in journal.read_text())
            raise KeyboardInterrupt

    def solver(design):
        if next(calls) >= 2 and pressed.wait(100):
            raise RuntimeError("exited with -2")
        return simulate(design)

    blind.during_fit, pressed, calls = late_interrupt, threading.Event(), count()
    with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
        refine(solver, budget=40, batch=2, executor=pool, overlap=True)
    result = refine(simulate, budget=6)
    assert (len(result.data), len(result.data.failed)) == (126, 0)


def test_a_broken_pool_is_not_blamed_on_the_designs(refine, journal):
    pool = ProcessPoolExecutor(1, get_context("spawn"), partial(os._exit, 1))
    with pool, pytest.raises(gj.InputError, match="executor broke"):
        refine(np.sum, budget=4, executor=pool)
    assert not ended(journal)


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # The usual may be taken.
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        yield client


on_dask = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@on_dask
@pytest.mark.parametrize("kind", ["threads", pytest.param("dask", marks=pytest.mark.slow)])
def test_an_interrupt_leaves_no_solver_alive(kind, request, refine, journal, tmp_path):
    def interrupt_once_all_run():
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 4)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    client = request.getfixturevalue("client") if kind == "dask" else None
    program = f"import os, time; open(f'{tmp_path}/{{os.getpid()}}.pid', 'w'); time.sleep(200)"
    command = gj.Command([sys.executable, "-c", program, "{design}", "{curve}"])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_once_all_run).start()
    executor = client.get_executor() if client else ThreadPoolExecutor(4)
    with executor, pytest.raises(KeyboardInterrupt):
        refine(command, budget=40, executor=executor, workers=7)
    signal.signal(signal.SIGINT, before)
    solvers = [int(path.stem) for path in tmp_path.glob("*.pid")]
    assert (any(map(is_alive, solvers)), ended(journal)) == (False, [])
    assert client is None or client.list_datasets() == ()


@on_dask
@pytest.mark.slow
def test_a_restart_takes_over_the_runs_that_dask_has_kept(
    client, refine, runs, journal, tmp_path, monkeypatch
):
    from distributed import Client

    def simulate(design):
        with log.open("a") as file:
            print(design.x1, file=file)
        return design.x1 * grid

    def killed(*_):
        wait_until(lambda: len(log.read_text().split()) == 4)
        raise SystemExit

    grid, log = runs.grid, tmp_path / "log"
    with monkeypatch.context() as patch, Client(client.scheduler.address) as first:
        patch.setattr(Campaign, "record", killed)
        patch.setattr(DaskWorkers, "wind_down", lambda *_, **__: None)
        with pytest.raises(SystemExit):
            refine(simulate, budget=12, batch=4, executor=first.get_executor())
    assert not ended(journal)
    result = refine(simulate, budget=12, batch=4, executor=client.get_executor())
    assert sorted(map(float, log.read_text().split())) == sorted(result.history.x1)
    assert (len(result.data), client.list_datasets()) == (132, ())


@on_dask
@pytest.mark.slow
def test_a_dask_cluster_finishes_the_budget_with_a_worker_killed(client, refine, runs, tmp_path):
    grid, victim = runs.grid, tmp_path / "victim"

    def simulate(design):
        try:
            with victim.open("x") as file:
                file.write(str(os.getpid()))
        except FileExistsError:
            return design.x1 * grid
        return os.kill(os.getpid(), signal.SIGKILL)

    with Runners(None, client.scheduler.address, None).executor() as executor:  # As for --dask.
        result = refine(simulate, budget=10, batch=5, executor=executor)
    assert not is_alive(int(victim.read_text()))
    assert (len(result.data), len(result.data.failed)) == (130, 0)
    new = result.data[120:]
    np.testing.assert_allclose(new.responses, np.outer(new.designs.x1, grid))
