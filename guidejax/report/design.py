"""The files of a design: tables, the record of the run, and the page."""

import json
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.inverse import metrics
from guidejax.inverse.messages import percent
from guidejax.inverse.result import Result
from guidejax.problem.checklist import Banded, Checklist
from guidejax.problem.columns import with_columns
from guidejax.report import plots, reasons
from guidejax.report.diagnostics import explained
from guidejax.report.figure import Figure
from guidejax.report.page import embed, render
from guidejax.report.reliability import reliability_figure
from guidejax.report.responses import meets
from guidejax.storage.destinations import results_folder
from guidejax.storage.earlier import RECORD, digest
from guidejax.storage.files import FilePath
from guidejax.storage.tables import write_table

MOST_ROWS = 200
MOST_COMPARED = 1000  # Designs whose variety is measured.


class Check(NamedTuple):
    """The designs as a simulator found them, with any names for the axes and any picture.

    `curves` has a row for each design at each of the conditions, with its responses side by side.
    """

    curves: Float[np.ndarray, "runs size"]
    labels: tuple[str, str] | None = None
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
    table, runs = result.to_pandas(), result.spec.runs(result.designs)
    if check is not None:
        table = with_columns(table, {"feasible": meets(result, check.curves).all(1)})
        write_table(_by_run(result, check.curves), scratch / "simulated.csv")
    write_table(table, scratch / "designs.csv")
    write_table(_by_run(result, result.model.predicted_values(runs)), scratch / "curves.csv")
    (scratch / "report.html").write_text(_page(result, table, check), encoding="utf-8")
    files = {file.name: digest(file) for file in sorted(scratch.iterdir())}
    text = json.dumps(_record(result) | {"files": files}, indent=2, allow_nan=False, default=float)
    (scratch / RECORD).write_text(text + "\n", encoding="utf-8")


def holds_another_spec(folder: Path, checklist: Checklist) -> bool:
    """Whether the folder has results that new ones for this spec would not supersede."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return any(record[name] != value for name, value in _asked(checklist).items())
    except FileNotFoundError:
        return False
    except ValueError, LookupError, TypeError:
        return True


def _by_run(result: Result, values: Float[np.ndarray, "runs size"]) -> pd.DataFrame:
    """Under conditions a design has several rows, so each says whose it is, counting from 1."""
    table = result.model.layout.table(values)
    if not result.spec.conditions:
        return table
    numbers = pd.DataFrame(index=range(len(result.designs)))
    runs = result.spec.runs(numbers)
    runs = with_columns(runs, {"design": 1 + runs.index // len(result.spec.combinations)})
    return pd.concat([runs.iloc[:, -1:], runs.iloc[:, :-1], table], axis=1)


def _asked(checklist: Checklist) -> dict[str, Any]:
    def listed(edge: np.ndarray) -> list[float | None]:
        return [value if np.isfinite(value) else None for value in edge.tolist()]

    bands = {}
    for entry in checklist.requirements:
        if isinstance(entry, Banded):
            grid = checklist.layout[entry.response].places
            lower, upper = map(listed, entry.target.on(grid))
            bands[entry.response] = {"x": grid.tolist(), "lower": lower, "upper": upper}
    if checklist.spec.lone_band is not None:
        return {"band": bands.popitem()[1]}
    return {"spec": checklist.spec.describe(), "bands": bands}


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
        "relaxations": result.relaxations,
        **_asked(result.checklist),
    }


def _page(result: Result, table: pd.DataFrame, check: Check | None) -> str:
    # The verdict on a design comes first, where a wide table does not scroll it away.
    order = np.roll(np.arange(table.shape[1]), table.shape[1] - result.designs.shape[1])
    shown = (
        _in_percent(result, table[:MOST_ROWS]).iloc[:, order] if result.found else result.closest
    )
    with warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes; the tables show it right.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figures = _figures(result, check)
        images = {name: embed(figure) for name, figure in figures.items() if figure}
    return render(
        "design.html",
        result=result,
        cards=_cards(result, check) if result.found else {},
        images=images,
        caption=check.caption if check else "",
        columns=list(shown),
        rows=[[_cell(value) for value in row] for row in shown.itertuples(index=False)],
        diagnostics=explained(result.diagnostics),
        validation=_validation_lines(result.model.validation),
    )


def _in_percent(result: Result, table: pd.DataFrame) -> pd.DataFrame:
    """The probabilities as words, since rounding them as numbers could claim certainty."""
    names = {"probability", *result.requirements} - {*result.designs, *result.objectives}
    names &= set(table)
    return table.assign(**{name: table[name].map(percent) for name in names})


def _cards(result: Result, check: Check | None) -> dict[str, str]:
    """The few numbers at the top of the page, under their labels."""
    cards = {"designs": f"{len(result.designs):,}"}
    if check and check.cards:
        cards |= check.cards
    else:
        kind = "expected yield" if result.spec.scatter else "chance of working"
        cards[f"{kind}, on average"] = percent(result.probability.mean())
        if check:
            cards["work in the simulator"] = f"{meets(result, check.curves).all(1).mean():.0%}"
    if (runs := result.model.runs) is not None:
        reference = runs.designs[list(result.space.names)]
        variety = metrics.vendi_score(result.designs.iloc[:MOST_COMPARED], reference)
        cards["unlike kinds of design among them"] = f"{variety:.1f}"
    return cards


def _figures(result: Result, check: Check | None) -> dict[str, Figure | None]:
    validation = result.model.validation
    figures = {
        "curves": plots.curves_figure(result, *(check[:2] if check else ())),
        "check": check.picture if check else None,
        "reliability": reliability_figure(validation) if validation else None,
    }
    if result.found:
        figures |= {"ranges": plots.ranges_figure(result), "pairs": plots.pairs_figure(result)}
    if result.found and result.spec.lone_band is None:
        figures["requirements"] = reasons.requirements_figure(result)
        figures["trade-off"] = reasons.trade_off_figure(result)
        figures["sensitivity"] = reasons.sensitivity_figure(result)
    return figures


def _validation_lines(validation: Any) -> dict[str, str]:
    by_name = validation if isinstance(validation, Mapping) else {"": validation}
    return {name: str(each) for name, each in by_name.items() if each}


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
