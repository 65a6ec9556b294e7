"""Which columns are parameters, and their values. An ID or a notes column is not one."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from guidejax.readers import cells
from guidejax.readers.curves import is_counter
from guidejax.readers.messages import listed, option
from guidejax.readers.table import Table

_THING = (
    r"run|sample|specimen|case|trial|job|test|exp(eriment)?|sim(ulation)?|design|curve|row|well"
    r"|rep(licate)?|repeat|batch|serial"
)
ID = (
    rf"|({_THING}) ?(id|no|nr|num(ber)?|index|name|label|code)?|(.* )?(id|uuid)|index|idx|no|nr"
    r"|name|label|unnamed \d+|(random )?seed"
)
FILE = r"(.* )?(file ?(name|path)?|path)"
NOTES = (
    rf"(.* )?(notes?|comments?|remarks?|description|status|date|timestamp|operator)|{FILE}"
    r"|kommentar|bemerkung(en)?"
)

_WITH_UNIT = re.compile(rf"([-+−]?[\d.,]+(?:[eE][-+]?\d+)?)(?: |(?=\D\D|°))({cells.UNIT})")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4}|\d\d?:\d\d)([ T:].*)?")
_DECIMAL = re.compile(r"\W?\d+[.,]\d")
_NO_LABEL = re.compile(r"|nan|#.*[!?]|#n/a", re.IGNORECASE)


def choose_parameters(
    table: Table, columns: list[int], categorical: list[int], notes: list[str]
) -> list[int]:
    """The columns that describe the design, in a table with one row a run."""
    reasons = {c: "" if c in categorical else _not_a_parameter(table, c) for c in columns}
    varied = [c for c in columns if not reasons[c] and table.distinct([c]) > 1]
    for column in varied:
        others = [c for c in varied if c != column and not reasons[c]]
        if others and column not in categorical and _numbers_the_runs(table, column, others):
            reasons[column] = "an ID"
    if skipped := [f"{table.shown([c])} ({why})" for c, why in reasons.items() if why]:
        notes.append(
            f"Not parameters: {listed(skipped, 20)}. To choose, use {option('parameters')}."
        )
    chosen = [column for column in columns if not reasons[column]]
    if unnamed := [column for column in chosen if _NO_LABEL.fullmatch(table.names[column])]:
        raise table.error(f"{table.shown(unnamed)} needs a name. Give it one, or delete it.")
    return chosen


def _not_a_parameter(table: Table, column: int) -> str:
    filled = ~table.holds(column, cells.BLANK)
    values = table.cells[filled, column]
    is_id = bool(table.named(ID, [column]))
    if not filled.any():
        return "empty"
    if table.named(NOTES, [column]) or all(map(_DATE.fullmatch, values)):
        return "notes"
    if table.is_numeric(column):
        # A refractive "index" or an inner diameter "ID" has fractions, or recurs.
        is_whole = not any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", value) for value in values)
        recurs = table.named("id|index", [column]) and len(set(values)) < len(values)
        return "an ID" if is_id and is_whole and not recurs else ""
    if _unit_split(table, column):
        return ""
    labels = len(set(values))
    if 2 * filled.sum() < len(table):
        return "mostly empty"
    if labels == 1:
        return "the same text in every run"
    if (labels == len(values) and (is_id or labels > 4)) or labels > max(10, len(values) / 2):
        if not is_id and 2 * sum(map(bool, map(_DECIMAL.match, values))) > len(values):
            table.numbers(column)  # Measurements such as 1.5±0.1 are no ID: this names the first.
        return "an ID"
    return ""


def _numbers_the_runs(table: Table, column: int, others: list[int]) -> bool:
    if table.holds(column, cells.NUMBER).all() and not table.named(ID, [column]):
        return len(table) >= 10 and is_counter(table.numbers(column))
    # A sample's name repeats with its replicates, but it says nothing that the others do not.
    labels = table.distinct([column])
    is_name = table.named(ID, [column]) and (labels < len(table) or not table.is_numeric(column))
    return bool(is_name) and table.distinct([column, *others]) == labels


def _unit_split(table: Table, column: int) -> list[re.Match[str]]:
    """The parts of every cell, if the column is written as `5 mm`, `7.5 mm`."""
    texts = table.cells[table.holds(column, cells.TEXT), column]
    if not len(texts) or not _WITH_UNIT.fullmatch(texts[0]):
        return []
    parts = [part for text in texts if (part := _WITH_UNIT.fullmatch(text))]
    is_number = cells.kinds([part[1] for part in parts]) == cells.NUMBER * len(texts)
    return parts if is_number and not table.holds(column, cells.NUMBER).any() else []


def _numbers(table: Table, column: int) -> np.ndarray | None:
    """The values of a column that holds nothing but numbers, with or without one unit."""
    if parts := _unit_split(table, column):
        if len(units := sorted({part[2] for part in parts})) > 1:
            raise table.error(f"{table.shown([column])} mixes {listed(units)}. Use one unit.")
        values = np.full(len(table), np.nan)
        numbers = [part[1] for part in parts]
        values[table.holds(column, cells.TEXT)] = table.parse(numbers, table.shown([column]))
        return values
    is_clean = table.is_numeric(column) and not table.holds(column, cells.TEXT).any()
    return table.numbers(column) if is_clean else None


def parameter_values(
    table: Table, columns: list[int], categorical: list[int], notes: list[str]
) -> pd.DataFrame:
    """Numbers or labels under the columns' names, with NaN where a run has none."""
    values = {}
    for column in columns:
        numbers = None if column in categorical else _numbers(table, column)
        if numbers is None and column not in categorical and table.is_numeric(column):
            table.numbers(column, f" If these are labels, use {option('categorical')}.")
        if numbers is None:
            labels = pd.Series(table.text(column), dtype=object)
            labels = labels.mask(labels.str.fullmatch(_NO_LABEL).astype(bool))
            keep_case = column in categorical
            values[column] = labels if keep_case else _one_spelling(table, column, labels, notes)
        else:
            values[column] = pd.Series(np.where(np.isinf(numbers), np.nan, numbers))
    return _named(table, values)


def design_values(table: Table, columns: Iterable[int]) -> pd.DataFrame:
    """Columns as they stand, for a space to pick its parameters from."""
    values = {}
    for column in columns:
        numbers = _numbers(table, column)
        if numbers is None:
            values[column] = pd.Series(table.text(column))
        else:
            # Whole numbers stay whole, because they may be a categorical parameter's labels.
            is_whole = ((abs(numbers) < 2**53) & (numbers == numbers.round())).all()
            values[column] = pd.Series(numbers.astype(int) if is_whole else numbers)
    return _named(table, values)


def _named(table: Table, values: dict[int, pd.Series]) -> pd.DataFrame:
    names = pd.Index([table.name(column) for column in values])
    if names.has_duplicates:
        raise table.error(
            f"several columns are named {names[names.duplicated()][0]!r}. Rename them."
        )
    return pd.DataFrame(dict(zip(names, values.values(), strict=True)))


def _one_spelling(table: Table, column: int, labels: pd.Series, notes: list[str]) -> pd.Series:
    """Labels that differ only in case, spacing or a full stop take their commonest spelling."""
    commonest: dict[str, str] = {}
    respelt = {}
    for label in labels.value_counts().index:
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        usual = respelt[label] = commonest.setdefault(key, label)
        if usual != label and len(label) <= 2:  # Co is not CO.
            raise table.error(
                f"{table.shown([column])} holds both {usual!r} and {label!r}. Spell them alike, or "
                f"keep them apart with {option('categorical')}."
            )
        if usual != label:
            notes.append(f"Read {label!r} as {usual!r} in {table.shown([column])}.")
    return labels.map(respelt)
