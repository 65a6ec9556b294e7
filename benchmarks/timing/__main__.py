"""Time each public function and command, cold and warm, with its peak memory.

Every case starts a new process with an empty compile cache. A function is then called twice in
that process. A command is run twice, the second time from the cache that the first left.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import arguments, show
from benchmarks.timing import cases

HERE = Path(__file__).resolve().parent
INPUTS = "-m", "benchmarks.timing.inputs"
SOLVER = shlex.join([sys.executable, str(HERE / "resonator.py"), "{design}", "{curve}"])
QUICK = "--help", r"read_target\(.target\.csv"


def python(folder, *words, cache=None):
    """The seconds and the peak gigabytes of a new process."""
    environment = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    paths = [*filter(None, [os.environ.get("PYTHONPATH")]), str(HERE.parent.parent)]
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    if cache:
        environment["JAX_COMPILATION_CACHE_DIR"] = cache
    start, program = time.perf_counter(), [sys.executable, *words]
    with subprocess.Popen(program, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, program)
    return time.perf_counter() - start, usage.ru_maxrss / 2 ** (
        20 + 10 * (sys.platform == "darwin")
    )


def function(folder, case):
    _, peak = python(folder, *INPUTS, "call", case)
    return *json.loads((folder / "seconds.json").read_text()), peak


def command(folder, case):
    words = [SOLVER if word == "SOLVER" else word for word in case.split()[1:]]
    program, runs = ("-c", "from guidejax.cli.main import run; run()", *words), []
    written = f"{Path(words[-1]).stem}*" if "-o" in words else "out*"
    with tempfile.TemporaryDirectory() as cache:
        while len(runs) < 2 and not (runs and runs[0][0] > cases.ONCE):
            for old in folder.glob(written):
                shutil.rmtree(old) if old.is_dir() else old.unlink()
            runs.append(python(folder, *program, cache=cache))
    seconds, peaks = zip(*runs, strict=True)
    return *(*seconds, float("nan"))[:2], max(peaks)


def chosen(patterns, own):
    commands = cases.COMMANDS + cases.LONG_COMMANDS * bool(patterns) + cases.OWN_COMMANDS * own
    every = cases.FUNCTIONS + [f"guidejax {text}" for text in commands] + cases.OWN_FUNCTIONS * own
    return [case for case in every if any(re.search(p, case) for p in patterns or [""])]


def main(argv=None):
    parser = arguments(__doc__, data="a table of runs of your own, to fit and design for as well")
    parser.add_argument("--only", nargs="+", default=[], help="regular expressions for the cases")
    options, rows, failed = parser.parse_args(argv), [], []
    if not (selection := chosen(QUICK if options.quick else options.only, bool(options.data))):
        parser.error("no case matches")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if options.data:
            (folder / "own").write_text(str(options.data.resolve()))
        for case in selection:
            measure = command if case.startswith("guidejax") else function
            try:
                python(folder, *INPUTS, "write", case)
                cold, warm, peak = measure(folder, case)
            except subprocess.CalledProcessError:
                failed.append(case)
                continue
            print(f"{case}: {cold:.3g} s, {warm:.3g} s, {peak:.2f} GB", file=sys.stderr)
            rows.append({"case": f"`{case}`", "cold, s": cold, "warm, s": warm, "peak GB": peak})
    show(rows)
    if failed:
        raise SystemExit(f"These failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
