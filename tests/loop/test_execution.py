import errno
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
import psutil
import pytest

import guidejax as gj
from guidejax.loop.dispatch import run_batch
from guidejax.loop.execution import Simulator
from guidejax.loop.machine import MachineError
from guidejax.loop.processes import batch_line
from guidejax.loop.screen import Screen

GRID = np.linspace(0, 1, 4)
DESIGN = pd.Series({"a": 1.0})


def attempt(function, fill=None, reordered=False):
    outcome = Simulator(function, GRID, reordered).attempt(DESIGN)
    return outcome if outcome.curve is None else Screen(GRID, 0, 2, fill)(outcome.curve)


@pytest.mark.parametrize(
    "answer",
    [
        2 * GRID,
        list(2 * GRID),
        2 * GRID[None],
        ([1.5, -1, 0.2], [3, -2, 0.4]),
        (GRID.round(3), 2 * GRID),
        pd.DataFrame({"x": [0, 0.5, 1], "y": [0, 1, 2]}),
    ],
)
def test_a_curve_in_any_form_lands_on_the_grid(answer):
    np.testing.assert_allclose(attempt(lambda _: answer).curve, 2 * GRID, atol=1e-12)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "None"),
        ([1, 2, 3], "4 values"),
        ([0, 1, np.nan, 3], "NaN"),
        (([0, 0.5], [0, 1]), "--fill"),
        (([5, 6], [0, 1]), "units of x"),
        ([0, 1, -9999, 2], "diverged"),
        ("done", "numbers"),
    ],
)
def test_anything_else_is_a_failure_with_its_cause(answer, cause):
    curve, failure = attempt(lambda _: answer)
    assert curve is None
    assert cause in failure


def test_an_exit_ends_only_the_run():
    assert attempt(lambda _: sys.exit("bad mesh")).failure == "SystemExit: bad mesh"


def test_a_short_curve_is_filled_and_a_bare_one_never_read_backwards():
    np.testing.assert_allclose(attempt(lambda _: ([0, 0.5], [0, 3]), fill=9).curve, [0, 2, 9, 9])
    assert "(x, y)" in attempt(lambda _: GRID, reordered=True).failure


def test_integers_and_labels_arrive_as_they_are():
    seen, designs = [], pd.DataFrame({"n": [3], "a": [0.5]})
    simulator = Simulator(seen.append, GRID, False)
    for table in (designs, designs.assign(metal="Au")):
        run_batch(simulator, table, None, lambda *_: None, bool)
    assert [repr(design.tolist()) for design in seen] == ["[3, 0.5]", "[3, 0.5, 'Au']"]


def python(program, **options):
    return gj.Command([sys.executable, "-c", program, "{design}", "{curve}"], **options)


def test_a_command_gets_its_text_untouched_and_its_curve_is_found(tmp_path):
    program = (
        "import csv, sys; row = next(csv.DictReader(open(sys.argv[1])));"
        "assert row == {'a b': '0.1', 'label': '-$(x); y', 'n': '3'} and {1: 2};"
        "open(sys.argv[2], 'w').write('Results\\n\\nt;F;F max\\n0;0,5;7\\n0,5;1,0;9\\n1;1,5;8\\n')"
    )
    design = pd.Series({"a b": 0.1, "label": "-$(x); y", "n": 3})
    x, y = python(program, folder=tmp_path / "a folder", x="t", y="F")(design)
    np.testing.assert_allclose([x, y], [[0, 0.5, 1], [0.5, 1, 1.5]])
    assert len(list(tmp_path.glob("*/*/*"))) == 3


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("exit('mesh is inverted')", "exited with 1, saying: mesh is inverted"),
        ("", "no curve"),
        ("import sys; open(sys.argv[2], 'w').write('x,y\\n0,1\\n.3,2\\n.6,2\\n1,nan')", "NaN"),
    ],
)
def test_a_command_that_fails_says_why(program, cause):
    assert cause in attempt(python(program), fill=0).failure


@pytest.mark.parametrize(
    ("ending", "cause"), [("time.sleep(200)", "time limit of 2 s"), ("", "wrote no curve")]
)
def test_a_run_that_fails_leaves_no_process_however_it_was_started(ending, cause):
    program = (
        "import subprocess, time;"
        "detached = subprocess.run("
        "'sleep 200 >/dev/null & echo $!', shell=True, start_new_session=True, stdout=-1).stdout;"
        f"child = subprocess.Popen(['sleep', '200'], env={ {} if ending else None });"
        f"print(int(detached), child.pid, flush=True); {ending}"
    )
    failure = attempt(python(program, timeout=2 if ending else 200)).failure
    assert cause in failure
    wait_until(lambda: not any(is_alive(int(pid)) for pid in failure.split()[-2:]))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_batch_file_gets_its_words_as_text(monkeypatch):
    monkeypatch.setenv("COMSPEC", "cmd.exe")
    line = batch_line([r"C:\My Tools\solve.bat", "-fast", r"D:\R&D\design.csv", ""])
    assert (
        line
        == r'''"cmd.exe" /d /v:off /s /c ""C:\My Tools\solve.bat" -fast "D:\R&D\design.csv" """'''
    )
    with pytest.raises(gj.InputError, match="%PATH%"):
        batch_line(["solve.bat", "%PATH%"])


@pytest.mark.parametrize(
    "function",
    [
        python("exit(1)"),
        python("import sys; open(sys.argv[2], 'w').write('x,y\\n0,0\\n0.5,1\\n1,1.')"),
        lambda _: 1 / 0,
    ],
)
def test_a_failure_or_a_cut_curve_on_a_full_disk_is_not_the_designs(function, monkeypatch):
    def full(**_):
        raise OSError(errno.EDQUOT, "Over quota")

    attempt(function)
    monkeypatch.setattr("tempfile.TemporaryFile", full)
    with pytest.raises(MachineError, match="Over quota"):
        attempt(function)


def test_a_solver_that_reports_a_full_disk_or_cannot_start_is_not_the_designs(tmp_path):
    (tmp_path / "file").touch()
    for function in (
        python(f"exit('mesh.bin: {os.strerror(errno.ENOSPC)}')"),
        python("", folder=tmp_path / "file"),
    ):
        with pytest.raises(MachineError):
            attempt(function)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("solver {design} > {curve}", "shell"),
        ("solver {design}", "{curve}"),
        ("solver '{design} {curve}", "quotation"),
    ],
)
def test_a_command_that_cannot_work_is_refused(text, cause):
    with pytest.raises(gj.InputError, match=cause):
        gj.Command(text)


@pytest.mark.usefixtures("blind")
def test_a_run_is_in_the_journal_while_a_slower_one_goes_on(runs, target, simulate, tmp_path):
    journal, first = tmp_path / "journal", threading.Lock()

    def slow_at_first(design):
        if first.acquire(blocking=False):
            deadline = time.monotonic() + 30
            while journal.read_text().count('"run"') < 3:
                assert time.monotonic() < deadline
                time.sleep(0.01)
        return simulate(design)

    with ThreadPoolExecutor(2) as pool:
        result = gj.refine(runs, target, slow_at_first, budget=4, journal=journal, executor=pool)
    assert len(result.data) == 124
    np.testing.assert_allclose(result.data.responses[120:], simulate(result.data.designs[120:]))


def test_an_interrupt_keeps_runs_that_end_and_kills_commands():
    def interrupted(function):
        def record(place, outcome):
            recorded.append(place)
            if len(recorded) == 1:
                raise KeyboardInterrupt

        recorded, designs = [], pd.DataFrame({"wait": [1, 0] if function is nap else [200, 1]})
        with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
            run_batch(Simulator(function, GRID, False), designs, pool, record, bool)
        return recorded

    def nap(design):
        time.sleep(design.wait)
        return GRID

    assert interrupted(nap) == [1, 0]
    sleeper = python("import sys, time; time.sleep(int(open(sys.argv[1]).read().split()[1]))")
    assert interrupted(sleeper) == [1]
    assert not [child for child in psutil.Process().children() if "sleep" in str(child.cmdline())]


@pytest.mark.usefixtures("blind")
def test_a_broken_pool_is_not_blamed_on_the_designs(runs, target, tmp_path):
    journal = tmp_path / "journal"
    pool = ProcessPoolExecutor(1, get_context("spawn"), partial(os._exit, 1))
    with pool, pytest.raises(gj.InputError, match="executor broke"):
        gj.refine(runs, target, np.sum, budget=4, journal=journal, executor=pool)
    assert '"run"' not in journal.read_text()


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        yield client


on_dask = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")


@on_dask
def test_giving_up_on_dask_records_the_runs_under_way_and_starts_no_more(client, tmp_path):
    def simulate(design):
        from guidejax.loop import dispatch

        (tmp_path / str(design.a)).touch()
        # All four slots fill, one run ends, and the rest go on until the batch has been halted.
        while len(started := sorted(tmp_path.iterdir())) < 4:
            time.sleep(0.01)
        while started[0].name != str(design.a) and not dispatch._halted:
            time.sleep(0.01)
        return GRID

    recorded, designs = {}, pd.DataFrame({"a": range(12)})
    simulator = Simulator(simulate, GRID, False)
    run_batch(simulator, designs, client.get_executor(), recorded.__setitem__, lambda: True)
    assert sorted(recorded) == sorted(int(path.name) for path in tmp_path.iterdir())
    assert 4 <= len(recorded) < 12


@on_dask
def test_an_interrupt_on_dask_leaves_no_solver_alive(client, tmp_path):
    def interrupt_once_all_run():
        wait_until(lambda: len(list(tmp_path.iterdir())) == 4)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    program = f"import os, time; open(f'{tmp_path}/{{os.getpid()}}', 'w'); time.sleep(200)"
    simulator, designs = Simulator(python(program), GRID, False), pd.DataFrame({"a": range(9)})
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_once_all_run).start()
    with pytest.raises(KeyboardInterrupt):
        run_batch(simulator, designs, client.get_executor(), pytest.fail, bool)
    signal.signal(signal.SIGINT, before)
    solvers = [int(path.name) for path in tmp_path.iterdir()]
    assert (len(solvers) < 9, any(map(is_alive, solvers))) == (True, False)


@on_dask
@pytest.mark.usefixtures("blind")
def test_a_dask_cluster_finishes_the_budget_with_a_worker_killed(client, runs, target, tmp_path):
    grid, victim = runs.grid, tmp_path / "victim"

    def simulate(design):
        try:
            with victim.open("x") as file:
                file.write(str(os.getpid()))
        except FileExistsError:
            return design.x1 * grid
        return os.kill(os.getpid(), signal.SIGKILL)

    options = {"journal": tmp_path / "journal", "executor": client.get_executor()}
    result = gj.refine(runs, target, simulate, budget=10, batch=5, **options)
    assert not is_alive(int(victim.read_text()))
    assert (len(result.data), len(result.data.failed)) == (130, 0)
    new = result.data[120:]
    np.testing.assert_allclose(new.responses, np.outer(new.designs.x1, grid))
    assert (tmp_path / "journal").read_text().count('"run"') == 10
