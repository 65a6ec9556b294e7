"""Reading a journal of format 1, which had one curve a run and did not number its runs."""

from guidejax.loop.machine import blames_machine
from guidejax.problem.responses import UNNAMED
from guidejax.storage.journal import Entry


def from_format_1(entries: list[Entry]) -> list[Entry]:
    """The same entries in format 2. Runs are numbered by their round, and their place in it."""
    # The first release recorded a full disk as a failed design.
    entries = [entry for entry in entries if not blames_machine(entry.get("failure", ""))]
    runs = [entry for entry in entries if entry["event"] == "run"]
    runs.sort(key=lambda run: (run["round"], run.pop("place")))
    for number, run in enumerate(runs, 1):
        run["number"] = number
        if "y" in run:
            run["responses"] = {UNNAMED: run.pop("y")}
    for entry in entries:
        if entry["event"] == "setup":
            entry["grids"] = {UNNAMED: entry.pop("x")}
    return entries
