import json
import os
import re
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
@pytest.mark.usefixtures("brief_calibration")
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

    assert "8 were read from the journal" in command(*call)[1]
    with open("out/runs.csv", "a") as file:
        print(*[1] * 15, sep=",", file=file)
    for force in [], ["--force"]:
        code, _, err = command(*call, "--budget", "12", *force)
        assert (code, "runs that would be lost" in err) == (2, True)
    assert (len(pd.read_csv("out/runs.csv")), Path("calls").read_text().count("\n")) == (129, 8)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_calibration")
def test_an_unreadable_curve_names_the_option_that_mends_it_and_save_writes_the_same(command):
    Path("solver.py").write_text(SOLVER.replace("x,noise,y", "p,q,r"))
    call = "refine", *PROBLEM, "--command", COMMAND, "--budget", "4", "-o", "out"
    code, _, err = command(*call)
    assert (code, "--curve-x and --curve-y" in err) == (2, True)
    assert command(*call, "--curve-x", "p", "--curve-y", "r")[0] == 0

    # From Python, the same journal gives the same files.
    solver = gj.Command(COMMAND, x="p", y="r")
    problem = gj.read_dataset("runs.csv"), gj.read_target("target.csv", 0.05), solver
    gj.refine(*problem, budget=4, surrogate=gj.GP(), journal="out/journal.jsonl").save("saved")
    saved, written = ({path.name for path in Path(f).glob("[!.]*")} for f in ("saved", "out"))
    assert saved == written - {"journal.jsonl", "solver"}
    for name in "history.csv", "runs.csv":
        assert Path("saved", name).read_text() == Path("out", name).read_text()


@pytest.mark.slow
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


BEAM = """
import csv, sys
width, depth, load = map(float, next(csv.DictReader(open(sys.argv[1]))).values())
with open(sys.argv[2], "w") as out:
    print("sag,mass", file=out)
    print(load / (width * depth**2), width * depth, sep=",", file=out)
"""
BEAM_SPEC = """
require = "sag <= 2"
conditions = { load = [1, 2] }
parameters = { width = [0.5, 2], depth = [0.5, 2] }
"""


@pytest.mark.slow
@pytest.mark.usefixtures("brief_calibration")
def test_a_spec_file_alone_starts_a_loop_whose_runs_read_back(command):
    Path("solver.py").write_text(BEAM)
    Path("beam.toml").write_text(BEAM_SPEC)
    options = "--outputs", "sag,mass", "--surrogate", "gp"
    call = "refine", "beam.toml", *options, "--command", COMMAND, "--budget", "24", "--batch", "24"
    code, out, err = command(*call, "--minimise", "mass", "-o", "out")
    assert (code, err, "The best has mass" in out) == (0, "", True)
    designs, runs = pd.read_csv("out/designs.csv"), pd.read_csv("out/runs.csv")
    assert designs.mass.tolist() == pytest.approx(sorted(designs.width * designs.depth))
    assert len(designs) == len(runs.query("load == 2 and sag <= 2"))
    assert "another target" in command(*call, "--maximise", "mass", "-o", "out")[2]

    runs[:6].to_csv("few.csv", index=False)
    runs[6:8].to_csv("busy.csv", index=False)
    call = "propose", "few.csv", "beam.toml", *options, "--pending", "busy.csv", "-n", "3"
    assert command(*call, "-o", "next.csv")[0] == 0
    following = runs[8:14][["width", "depth", "load"]].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv("next.csv"), following)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--command", "no-such-solver {design} {curve}"], "'no-such-solver'"),
        (["--command", COMMAND, "--timeout", "0"], "timeout"),
        (["--command", COMMAND, "--batch", "0"], "batch"),
        (["--command", COMMAND, "--dask", "cluster"], "tcp://HOST"),
        (["--command", COMMAND, "--require", "mass < 1"], "mass"),
    ],
)
def test_bad_input_writes_nothing(command, options, cause):
    code, _, err = command("refine", *PROBLEM, "--budget", "4", "-o", "out", *options)
    assert (code, cause in err, Path("out").exists()) == (2, True, False)


@pytest.mark.slow
@pytest.mark.script
def test_the_worked_page_runs_as_printed_on_a_small_budget(command, monkeypatch):
    def blocks(language):
        return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)

    page = (Path(__file__).parents[2] / "docs/closed-loop.md").read_text()
    (solver, program), (spec,) = blocks("python"), blocks("toml")
    Path("solver.py").write_text(solver)
    Path("buffer.toml").write_text(spec)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.syspath_prepend(".")
    (call,) = blocks("sh")
    small = "--budget", "12", "--batch", "12", "--surrogate", "gp"
    code, out, _ = command(*shlex.split(call)[1:], *small)
    assert code in (0, 3)  # So few runs may confirm no design.
    assert out.split("The simulator")[0] == blocks("text")[0].split("The simulator")[0]

    refine, small = gj.refine, {"budget": 12, "batch": 12, "surrogate": gj.GP()}
    monkeypatch.setattr(gj, "refine", lambda *given, **named: refine(*given, **named | small))
    exec(program, names := {})
    assert names["result"].data.responses["travel_mm"].tolist() == pytest.approx(
        pd.read_csv("out/runs.csv").travel_mm.tolist()
    )
