import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import guidejax as gj

SOLVER = """
import csv, math, os, signal, sys
a, b, c = map(float, next(csv.DictReader(open(sys.argv[1]))).values())
if os.path.exists("fuse") and os.path.exists("calls") and len(open("calls").readlines()) == 3:
    os.killpg(0, signal.SIGKILL)
with open(sys.argv[2], "w") as out:
    print("x,noise,y", file=out)
    for t in (i / 44 for i in range(45)):
        print(t, t * t, a * math.exp(-3 * b * t) + 0.3 * c * t - 0.5, sep=",", file=out)
print(a, b, c, file=open("calls", "a"))
"""
PROBLEM = "runs.csv", "target.csv", "--surrogate", "gp", "--tolerance", "0.05"
COMMAND = f"{shlex.quote(sys.executable)} solver.py {{design}} {{curve}}"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, runs, target):
    monkeypatch.chdir(tmp_path)
    runs.to_pandas().to_csv("runs.csv", index=False)
    pd.DataFrame({"x": target.grid, "y": target.curve}).to_csv("target.csv", index=False)
    Path("solver.py").write_text(SOLVER)


@pytest.mark.slow
def test_refine_survives_a_kill_and_resumes_only_the_same_job(command, target, simulate):
    call = "refine", *PROBLEM, "--command", COMMAND, "--budget", "8", "--batch", "8", "-o", "out"
    Path("fuse").touch()
    program = [sys.executable, "-c", "from guidejax.cli.main import run; run()", *call]
    killed = subprocess.run(program, start_new_session=True, stdout=subprocess.DEVNULL)
    assert killed.returncode == -signal.SIGKILL
    assert Path("out/journal.jsonl").read_text().count('"responses"') == 3
    os.remove("fuse")

    code, _, err = command(*call, "--command", f"{COMMAND} --fast", "--force")
    assert (code, "another command" in err) == (2, True)
    code, out, err = command(*call, "--workers", "2")
    calls = Path("calls").read_text().splitlines()
    assert (code, err, "Resuming" in out, len(calls), len(set(calls))) == (0, "", True, 8, 8)
    designs = pd.read_csv("out/designs.csv")
    assert len(designs) == json.loads(Path("out/run.json").read_text())["designs"] >= 6
    assert target.contains(simulate(designs.iloc[:, :3])).all()
    assert len(gj.read_dataset("out/runs.csv")) == len(gj.load("out/model.gjx").runs) == 128

    code, _, err = command(*call, "--tolerance", "0.01")
    assert (code, "another target" in err) == (2, True)
    pd.testing.assert_frame_equal(pd.read_csv("out/designs.csv"), designs)

    assert "8 were replayed" in command(*call)[1]
    with open("out/runs.csv", "a") as file:
        print(*[1] * 15, sep=",", file=file)
    for force in [], ["--force"]:
        code, _, err = command(*call, "--budget", "12", *force)
        assert (code, "runs that would be lost" in err) == (2, True)
    assert (len(pd.read_csv("out/runs.csv")), Path("calls").read_text().count("\n")) == (129, 8)


def test_an_unreadable_curve_names_the_option_that_mends_it(command):
    Path("solver.py").write_text(SOLVER.replace("x,noise,y", "p,q,r"))
    call = "refine", *PROBLEM, "--command", COMMAND, "--budget", "4", "-o", "out"
    code, _, err = command(*call)
    assert (code, "--curve-x and --curve-y" in err) == (2, True)
    assert command(*call, "--curve-x", "p", "--curve-y", "r")[0] == 0


def test_propose_writes_designs_and_keeps_the_two_files_options_apart(command, target, simulate):
    pd.DataFrame({"p": target.grid, "q": target.grid**2, "r": target.curve}).to_csv("target.csv")
    call = "propose", *PROBLEM, "-n", "5", "--bound", "x3=0.9:", "-o", "next.csv"
    code, _, err = command(*call)
    assert (code, "--target-x and --target-y" in err) == (2, True)
    assert command(*call, "--target-x", "p", "--target-y", "r")[0] == 0
    designs = pd.read_csv("next.csv")
    assert (list(designs), len(designs), designs.x3.min() >= 0.9) == (["x1", "x2", "x3"], 5, True)
    assert target.contains(simulate(designs)).sum() >= 3
    assert "already exists" in command(*call)[2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--command", "no-such-solver {design} {curve}"], "'no-such-solver'"),
        (["--command", COMMAND, "--timeout", "0"], "timeout"),
        (["--command", COMMAND, "--batch", "0"], "batch"),
    ],
)
def test_bad_input_writes_nothing(command, options, cause):
    code, _, err = command("refine", *PROBLEM, "--budget", "4", "-o", "out", *options)
    assert (code, cause in err, Path("out").exists()) == (2, True, False)
