"""Which columns are parameters, and their values. An ID or a notes column is not one."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from guidejax.problem.inference import MAX_LABELS
from guidejax.problem.replicates import components
from guidejax.problem.roles import SPECIMEN
from guidejax.readers import cells
from guidejax.readers.curves import is_counter
from guidejax.readers.messages import listed, option, warn
from guidejax.readers.quantities import column_values
from guidejax.readers.table import Column, Table

_THING = (
    r"run|sample|specimen|case|trial|job|test|exp(eriment)?|sim(ulation)?|design|curve|row|well"
    r"|rep(licate)?|repeat|batch|serial"
)
_PLAIN_ID = (
    rf"|({_THING}) ?(id|no|nr|num(ber)?|index|name|label|code)?|uuid|idx|no|nr|name|label"
    r"|unnamed \d+|(random )?seed"
)
ID = rf"{_PLAIN_ID}|(.* )?(id|uuid)|index"  # Or an inner diameter, or a refractive index.

NOTES = (
    rf"(({_THING}) )?(notes?|comments?|remarks?|description|status|date|timestamp|operator"
    r"|kommentar|bemerkung(en)?)"
)
FEW_LABELS = 10  # No more than these are a choice of materials, say, rather than names.
FEWEST_GROUPS = 5  # With fewer, too little is left to train on when one is held out.

_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./](19|20)\d\d)([ T:].*)?")
_FILE_NAME = re.compile(r"|.+\.[a-zA-Z]\w{1,4}")
_DECIMAL = re.compile(r"\W?\d+[.,]\d")
_NO_LABEL = re.compile(r"|nan|#.*[!?]|#n/a", re.IGNORECASE)


def file_columns(table: Table) -> list[int]:
    """The columns that name files. A `flow path` does not, unless its cells say so."""
    whole = table.named(rf"(({_THING}) )?file ?(name|path)?")
    return [
        c
        for c in table.named(r"(.* )?(file ?(name|path)?|path)")
        if c in whole or all(map(_FILE_NAME.fullmatch, table.text(c)))
    ]


def run_names(table: Table) -> np.ndarray:
    """What to call each run in a message."""
    names = np.array([f"{table.row_word} {line}" for line in table.lines], object)
    naming = sorted(table.named(ID) + file_columns(table))
    return table.text(naming[0]) + " (" + names + ")" if naming else names


def _reasons(table: Table, columns: list[int], categorical: list[int]) -> dict[int, str]:
    reasons = {c: "" if c in categorical else _not_a_parameter(table, c) for c in columns}
    reasons |= {c: "files" for c in file_columns(table) if c in columns and c not in categorical}
    varied = [c for c in columns if not reasons[c] and table.distinct([c]) > 1]
    for column in varied:
        others = [c for c in varied if c != column and not reasons[c]]
        if others and column not in categorical:
            reasons[column] = _names_the_runs(table, column, others)
    return reasons


def likely_parameters(table: Table, columns: list[int]) -> list[int]:
    return [column for column, reason in _reasons(table, columns, []).items() if not reason]


def choose_parameters(table: Table, columns: list[int], categorical: list[int]) -> list[int]:
    """The columns that describe the design, in a table with one row a run."""
    reasons = _reasons(table, columns, categorical)
    if skipped := [f"{table.shown([c])} ({why})" for c, why in reasons.items() if why]:
        sentence = f"Not parameters: {listed(skipped, 20)}. To choose, use {option('parameters')}."
        if {"counts the rows", "mostly empty"} & {*reasons.values()}:  # Neither is certain.
            warn(table.notes, sentence)
        else:
            table.notes.append(sentence)
    chosen = [column for column in columns if not reasons[column]]
    if unnamed := [column for column in chosen if _NO_LABEL.fullmatch(table.names[column])]:
        raise table.error(f"{table.shown(unnamed)} needs a name. Give it one, or delete it.")
    return chosen


def _not_a_parameter(table: Table, column: int) -> str:
    """Why the column is no parameter, by its own name and cells; nothing if it may be one."""
    values = table.text(column)[~table.holds(column, cells.BLANK)]
    uses = pd.Series(values).value_counts()
    is_id = bool(table.named(ID, [column]))
    if not len(values):
        return "empty"
    if table.named(NOTES, [column]) or all(map(_DATE.fullmatch, values)):
        return "notes"
    if table.is_numeric(column):
        is_whole = not any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", value) for value in values)
        is_certain = table.named(_PLAIN_ID, [column]) or (is_id and uses.max() == 1)
        return "an ID" if is_whole and is_certain else ""
    if column_values(table, column) is not None:
        return ""
    if 2 * len(values) < len(table):
        return "mostly empty" if uses.max() > 1 else "notes"
    if len(uses) == 1:
        return "the same text in every run"
    never_repeats = uses.max() == 1 and (is_id or len(uses) > 4)
    hardly_repeats = len(uses) > FEW_LABELS and 2 * (uses == 1).sum() > len(values)
    if never_repeats or hardly_repeats or len(uses) > MAX_LABELS:
        if not is_id and 2 * sum(map(bool, map(_DECIMAL.match, values))) > len(values):
            table.numbers(column)  # Measurements such as 1.5±0.1 are no ID: this names the first.
        return "an ID"
    return ""


def _names_the_runs(table: Table, column: int, others: list[int]) -> str:
    """Why the column is no parameter, given the `others` that are; nothing if it is one."""
    is_id, labels = table.named(ID, [column]), table.distinct([column])
    if table.is_numeric(column) and not (is_id and labels < len(table)):
        could_count = len(table) >= FEW_LABELS and column not in table.stated
        if could_count and table.holds(column, cells.NUMBER).all():
            return "counts the rows" if is_counter(table.numbers(column)) else ""
        return ""
    is_serial = len({re.sub(r"\d+", "", label) for label in table.text(column)} - {""}) == 1
    if table.named(SPECIMEN, [column]) and (is_serial or labels > FEW_LABELS):
        return "an ID"
    # A sample's name repeats with its replicates, but it says nothing that the others do not.
    is_many = labels > max(FEW_LABELS, len(table) / 2)
    is_name = is_id or (is_many and column_values(table, column) is None)
    return "an ID" if is_name and table.distinct([column, *others]) == labels else ""


def specimen_groups(table: Table, given: Column | None, parameters: list[int]) -> np.ndarray | None:
    """A label for each run, from the given column or else from a specimen's ID that repeats."""
    specimens = [c for c in table.named(SPECIMEN) if c not in parameters]
    for column in specimens if given is None else table.given(groups=given):
        codes = pd.factorize(table.cells[:, column])[0]
        codes = np.where(
            table.holds(column, cells.BLANK), len(table) + np.arange(len(table)), codes
        )
        if given is not None:
            return codes
        # Equal designs stay together too. That joins all the runs if 1, 2, 3 number the repeats.
        designs = pd.MultiIndex.from_arrays(table.cells[:, parameters].T).factorize()[0]
        links = np.column_stack([codes, 2 * len(table) + designs])
        groups = components(links, 3 * len(table))[codes]
        if len({*codes}) < len(table) and len({*groups}) >= FEWEST_GROUPS:
            table.notes.append(f"Runs that share {table.shown([column])} are held out together.")
            return groups
    return None


def parameter_values(table: Table, columns: list[int], categorical: list[int]) -> pd.DataFrame:
    """Numbers or labels under the columns' names, with NaN where a run has none."""
    values = {}
    for column in columns:
        numbers = None if column in categorical else column_values(table, column)
        if numbers is None and column not in categorical and table.is_numeric(column):
            table.numbers(column, f" If these are labels, use {option('categorical')}.")
        if numbers is None:
            labels = pd.Series(table.text(column), dtype=object)
            labels = labels.mask(labels.str.fullmatch(_NO_LABEL).astype(bool))
            keep_case = column in categorical
            values[column] = labels if keep_case else _one_spelling(table, column, labels)
        else:
            values[column] = pd.Series(np.where(np.isinf(numbers), np.nan, numbers))
    return _named(table, values)


def design_values(table: Table, columns: Iterable[int]) -> pd.DataFrame:
    """Columns as they stand, for a space to pick its parameters from."""
    values = {}
    for column in columns:
        numbers = column_values(table, column)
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


def _one_spelling(table: Table, column: int, labels: pd.Series) -> pd.Series:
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
            table.notes.append(f"Read {label!r} as {usual!r} in {table.shown([column])}.")
    return labels.map(respelt)
