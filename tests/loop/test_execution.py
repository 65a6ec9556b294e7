import errno
import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

import guidejax as gj
from guidejax.loop import execution
from guidejax.loop.grids import on_grid
from guidejax.loop.machine import MachineError
from guidejax.loop.processes import batch_line
from guidejax.loop.screen import Screen
from guidejax.loop.workers import Workers
from guidejax.problem.responses import Response

GRID = np.linspace(0, 1, 4)
DESIGN = pd.Series({"a": 1.0})


def attempt(function, fill=None, reordered=False):
    outcome = execution.attempt(function, DESIGN).mapped(
        lambda _, values: Screen(GRID, 0, 2, fill)(on_grid(values, Response("y", GRID, reordered)))
    )
    return SimpleNamespace(curve=outcome.responses.get("y"), failure=outcome.failure)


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
    outcome = attempt(lambda _: answer)
    assert outcome.curve is None
    assert cause in outcome.failure


def test_an_exit_ends_only_the_run():
    assert attempt(lambda _: sys.exit("bad mesh")).failure == "SystemExit: bad mesh"


def test_a_short_curve_is_filled_and_a_bare_one_never_read_backwards():
    np.testing.assert_allclose(attempt(lambda _: ([0, 0.5], [0, 3]), fill=9).curve, [0, 2, 9, 9])
    assert "(x, y)" in attempt(lambda _: GRID, reordered=True).failure


def test_integers_and_labels_arrive_as_they_are():
    seen, design = [], {"n": 3, "a": 0.5}
    for each in (design, design | {"metal": "Au"}):
        Workers(seen.append, None).start(1, each)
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
    "text",
    [
        "t,F (kN),gap,mass_g\n0,0,1,95\n0.25,0.5,,\n0.5,1,2,\n0.75,1.5,,\n1,2,3,\n",
        "mass_g,t,F,gap\n95,0,0,1\n95,0.5,1,2\n95,1,2,3\n",
        "# mass_g = 95\ngap,F,t\n1,0,0\n2,1,0.5\n3,2,1\n",
    ],
)
def test_named_responses_are_columns_or_stand_above_the_table(text):
    program = f"import sys; open(sys.argv[2], 'w').write({text!r})"
    outcome = execution.attempt(python(program, outputs="F,gap,mass_g,cost"), DESIGN)
    found = outcome.mapped(lambda n, v: on_grid(v, Response(n, None if n == "mass_g" else GRID)))
    assert list(found.responses) == ["F", "gap", "mass_g"]
    np.testing.assert_allclose(
        np.hstack([*found.responses.values()]), [*2 * GRID, *1 + 2 * GRID, 95]
    )
    assert found.failure.startswith("cost: ")
    assert found.axes["F"] == ("t", "F (kN)" if "kN" in text else "F")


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
