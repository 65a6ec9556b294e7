"""`refine` on a local Dask cluster, beside a loop that waits for each batch and then refits.

The simulator is the smooth problem, as an outside program that sleeps for a log-normal time. In a
third trial a worker and then the driver are killed.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

import guidejax as gj
from benchmarks.harness import arguments, show

WORKERS = 8
MEDIAN_SECONDS, LOG_SPREAD = 20, 0.5
KILL_WORKER_AT, KILL_DRIVER_AT = 0.3, 0.6  # Shares of the budget.
TRIALS = "synchronous", "refine", "refine, with kills"
BATCHES = 6  # As by default.
# Idle workers watch themselves less often, which leaves the cores to the fits.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.memory.monitor-interval": "10s",
}
# It has no imports that take time, and notes when each run began and ended.
SOLVER = """
import math, random, sys, time
median, spread, design, curve, log = sys.argv[1:]
row, began = open(design).read().split()[1], time.time()
a, b, c, d, e, f = map(float, row.split(","))
time.sleep(random.Random(row).lognormvariate(math.log(float(median)), float(spread)))
with open(curve, "w") as file:
    print("x,y", file=file)
    for t in (i / 49 for i in range(50)):
        slow = (0.5 + a) * math.exp(-(0.5 + 2.5 * b) * t) * math.cos((3 + 4 * c) * t)
        fast = (0.2 + 0.6 * d) * math.exp(-(1 + 3 * e) * t) * math.sin((8 + 6 * f) * t)
        print(t, slow + fast, sep=",", file=file)
with open(log, "a") as file:
    print(row, began, time.time(), sep=",", file=file)
"""


def synchronous(data, target, simulate, *, budget, executor, **options):
    """The usual loop: fit, run a batch on all the workers, wait for its slowest run, repeat."""
    loop, batch = gj.Loop(data, target, **options), -(-budget // BATCHES)
    for spent in range(0, budget, batch):
        designs = loop.ask(min(batch, budget - spent))
        curves = executor.map(simulate, [design for _, design in designs.iterrows()])
        for run, curve in zip(designs.index, curves, strict=True):
            loop.tell(run, curve)
    return loop.result()


def drive(address, folder, is_synchronous, starting, budget, median, gp):
    """One loop, in a process of its own."""
    from benchmarks.closed_loop import smooth_problem

    data, target = smooth_problem(0, starting or 150)
    words = [sys.executable, "-S", folder / "solver.py", median, LOG_SPREAD]
    # The log is a file that the command names, and it changes. So a restart makes one run again,
    # to check that the simulator is still the same.
    command = gj.Command([*words, "{design}", "{curve}", folder / "log.csv"])
    began = time.time()
    with Client(address) as client:
        result = (synchronous if is_synchronous else gj.refine)(
            data if starting else data.space,
            target,
            command,
            budget=budget,
            journal=folder / "journal.jsonl",
            executor=client.get_executor(),
            surrogate=gj.GP() if gp else None,
        )
    summary = {"began": began, "ended": time.time(), "cpu": time.process_time()}
    (folder / "summary.json").write_text(json.dumps(summary | result.diagnostics))
    result.history.to_csv(folder / "history.csv")


def wait_for_runs(folder, count, driver):
    journal = folder / "journal.jsonl"
    while not journal.exists() or journal.read_text().count('"event": "run"') < count:
        if not driver.is_alive():
            raise RuntimeError("The driver ended early.")
        time.sleep(0.5)


def kill_with_children(pid):
    process = psutil.Process(pid)
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            each.kill()


def trial(name, client, folder, starting, budget, median, gp):
    def start_driver():
        settings = client.scheduler.address, folder, name == "synchronous", starting, budget
        driver = multiprocessing.get_context("spawn").Process(
            target=drive, args=(*settings, median, gp)
        )
        driver.start()
        return driver

    folder.mkdir(parents=True)
    (folder / "solver.py").write_text(SOLVER)
    began, driver, loads = time.time(), start_driver(), [os.getloadavg()[0]]
    if kills := name.endswith("kills"):
        wait_for_runs(folder, KILL_WORKER_AT * budget, driver)
        kill_with_children(min(client.run(os.getpid).values()))
        wait_for_runs(folder, KILL_DRIVER_AT * budget, driver)
        driver.kill()
        driver.join()
        driver = start_driver()
    while driver.is_alive():
        driver.join(10)
        loads.append(os.getloadavg()[0])
    summary = json.loads((folder / "summary.json").read_text())
    seconds = summary["ended"] - (began if kills else summary["began"])
    log = pd.read_csv(folder / "log.csv", names=[*"abcdef", "began", "ended"])
    recorded = pd.read_csv(folder / "history.csv").query("failure.isna()")
    finished = log[list("abcdef")].drop_duplicates()
    workers = len(client.nthreads())
    busy = (log.ended - log.began).sum() / workers
    return {
        "trial": name,
        "seconds": seconds,
        "busy from first run to last, %": 100 * busy / (log.ended.max() - log.began.min()),
        "busy over the whole call, %": 100 * busy / seconds,
        "confirmed": summary["confirmed"],
        "runs finished": len(log),
        "lost": len(finished) - len(finished.merge(recorded)),
        "repeated": len(log) - len(finished),
        "driver's CPU seconds": np.nan if kills else summary["cpu"],
        "load average": np.mean(loads),
    }


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--starting", type=int, default=150, help="runs to start from, or 0")
    parser.add_argument("--gp", action="store_true", help="fit GP(), and not the default")
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=TRIALS)
    parser.add_argument("--work", type=Path, help="keeps the journals and the logs")
    options = parser.parse_args(argv)
    if options.work and any((options.work / name).exists() for name in options.trials):
        parser.error(f"{options.work} already holds one of these trials. Choose another folder.")
    workers, budget, median = (2, 10, 0.2) if options.quick else (WORKERS, 200, MEDIAN_SECONDS)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # The usual may be taken.
    with (
        dask.config.set(QUIET),
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(n_workers=workers, memory_limit=0, **settings) as cluster,
        Client(cluster) as client,
    ):
        client.run(exec, "import guidejax.loop.dask_workers")  # No trial pays for the imports.
        folder, size = options.work or Path(scratch), (options.starting, budget, median)
        show(
            trial(name, client, folder / name, *size, options.gp or options.quick)
            for name in options.trials
        )


if __name__ == "__main__":
    main()
