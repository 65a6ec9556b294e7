"""The files of many targets: a folder for each, and one table of them all."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from guidejax.inverse.result import Result
from guidejax.report.design import write_result
from guidejax.runtime.progress import progress
from guidejax.storage.destinations import results_folder
from guidejax.storage.earlier import SUMMARY
from guidejax.storage.tables import write_table

LONGEST = 60
# Windows has devices of these names.
RESERVED = {
    "con",
    "prn",
    "aux",
    "nul",
    *(f"{port}{n}" for port in ("com", "lpt") for n in range(10)),
}


def folder_names(names: Sequence[str]) -> list[str]:
    """A plain name for each, with no dot or slash, that differs from the rest on any system."""
    taken, folders = set(RESERVED), []
    for name in names:
        words = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFKC", name))
        folder = plain = words.strip("_-")[:LONGEST] or "target"
        copies = 1
        while folder.casefold() in taken:
            folder = f"{plain}-{(copies := copies + 1)}"
        taken.add(folder.casefold())
        folders.append(folder)
    return folders


def save_results(
    names: Sequence[str], results: Sequence[Result], folder: Path, *, overwrite: bool
) -> None:
    rows = []
    with (
        results_folder(folder, overwrite=overwrite) as scratch,
        progress("Writing reports", len(results)) as advance,
    ):
        for name, own, result in zip(names, folder_names(names), results, strict=True):
            write_result(result, scratch / own)
            probability = result.probability if result.found else np.array([np.nan])
            rows.append(
                {
                    "target": name,
                    "folder": own,
                    "found": result.found,
                    "designs": len(result.designs),
                    "best_probability": probability.max(),
                    "mean_probability": probability.mean(),
                    "message": result.message,
                }
            )
            advance(1)
        write_table(pd.DataFrame(rows), scratch / SUMMARY)
