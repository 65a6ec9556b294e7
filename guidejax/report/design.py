"""The files of a design: tables, the record of the run, and the page."""

import json
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.inverse import metrics
from guidejax.inverse.messages import percent
from guidejax.inverse.result import Result
from guidejax.problem.columns import with_columns
from guidejax.problem.dataset import curve_table
from guidejax.problem.target import Target
from guidejax.report import plots
from guidejax.report.figure import Figure
from guidejax.report.page import embed, render
from guidejax.storage.destinations import results_folder
from guidejax.storage.earlier import RECORD, digest
from guidejax.storage.files import FilePath
from guidejax.storage.tables import write_table

MOST_ROWS = 200


class Check(NamedTuple):
    """The designs as a simulator found them, with its names for the axes and any picture."""

    curves: Float[np.ndarray, "n k"]
    labels: tuple[str, str]
    picture: Figure | None = None
    caption: str = ""
    cards: dict[str, str] | None = None  # In place of the claimed and the feasible share.


def save_result(
    result: Result, folder: FilePath, *, overwrite: bool = False, check: Check | None = None
) -> None:
    with results_folder(folder, overwrite=overwrite) as scratch:
        write_result(result, scratch, check)


def write_result(result: Result, scratch: Path, check: Check | None = None) -> None:
    """The record comes last, and lists all that the scratch folder then holds."""
    table, grid = result.to_pandas(), result.model.grid
    if check is not None:
        table = with_columns(table, {"feasible": result.target.contains(check.curves, grid)})
        write_table(curve_table(check.curves, grid), scratch / "simulated.csv")
    write_table(table, scratch / "designs.csv")
    write_table(curve_table(result.prediction.mean, grid), scratch / "curves.csv")
    (scratch / "report.html").write_text(_page(result, table, check), encoding="utf-8")
    files = {file.name: digest(file) for file in sorted(scratch.iterdir())}
    text = json.dumps(_record(result) | {"files": files}, indent=2, allow_nan=False, default=float)
    (scratch / RECORD).write_text(text + "\n", encoding="utf-8")


def holds_another_band(folder: Path, target: Target, grid: Float[np.ndarray, " k"]) -> bool:
    """Whether the folder has results that new ones for this target would not supersede."""
    try:
        return json.loads((folder / RECORD).read_bytes())["band"] != _band(target, grid)
    except FileNotFoundError:
        return False
    except (ValueError, LookupError, TypeError):
        return True


def _band(target: Target, grid: Float[np.ndarray, " k"]) -> dict[str, list[float | None]]:
    def listed(edge: np.ndarray) -> list[float | None]:
        return [value if np.isfinite(value) else None for value in edge.tolist()]

    lower, upper = map(listed, target.on(grid))
    return {"x": grid.tolist(), "lower": lower, "upper": upper}


def _record(result: Result) -> dict[str, Any]:
    return {
        "guidejax": version("guidejax"),
        "found": result.found,
        "message": result.message,
        "designs": len(result.designs),
        "settings": result.settings,
        "diagnostics": result.diagnostics,
        "closest": result.closest.to_dict("records")[0],
        "space": result.space.describe(),
        "band": _band(result.target, result.model.grid),
    }


def _page(result: Result, table: pd.DataFrame, check: Check | None) -> str:
    validation, runs = result.model.validation, result.model.runs
    cards = {}
    figures = {
        "curves": plots.curves_figure(result, *(check[:2] if check else ())),
        "check": check and check.picture,
        "reliability": validation and plots.reliability_figure(validation),
    }
    if result.found:
        cards = {"designs": f"{len(table):,}"}
        if check and check.cards:
            cards |= check.cards
        else:
            cards["mean claimed probability"] = percent(result.probability.mean())
            if check:
                cards["feasible by simulation"] = f"{table.iloc[:, -1].mean():.0%}"
        if runs is not None:
            variety = metrics.vendi_score(result.designs.iloc[:1000], runs.designs)
            cards["effectively distinct (Vendi score)"] = f"{variety:.1f}"
        figures |= {"ranges": plots.ranges_figure(result), "pairs": plots.pairs_figure(result)}
    # The verdict on a design comes first, where a wide table does not scroll it away.
    order = np.roll(np.arange(table.shape[1]), table.shape[1] - result.designs.shape[1])
    shown = table.iloc[:MOST_ROWS, order] if result.found else result.closest
    with warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes; the tables show it right.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        images = {name: embed(figure) for name, figure in figures.items() if figure}
    return render(
        "design.html",
        result=result,
        cards=cards,
        images=images,
        caption=check.caption if check else "",
        columns=list(shown),
        rows=[[_cell(value) for value in row] for row in shown.itertuples(index=False)],
        diagnostics={name: _cell(value) for name, value in result.diagnostics.items()},
        validation=str(validation).splitlines() if validation else [],
    )


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
