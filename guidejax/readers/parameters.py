"""Which columns are parameters, and their values. An ID or a notes column is not one."""

import re
import unicodedata
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.problem.inference import MAX_LABELS
from guidejax.readers.cells import BLANK, NUMBER, TEXT, UNIT
from guidejax.readers.curves import is_counter
from guidejax.readers.messages import listed, warn
from guidejax.readers.resampling import is_rare
from guidejax.readers.statements import quantities, split_units
from guidejax.readers.table import Table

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

_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./](19|20)\d\d)([ T:].*)?")
_FILE_NAME = re.compile(r"|.+\.[a-zA-Z]\w{1,4}")
_FRACTION = re.compile(r"\W?\d*[.,]\d*[1-9]")
_WITH_UNIT = re.compile(rf".*[\d.](?: |(?=\D\D|°)){UNIT}")  # In a cell, 316L is a label.
_NO_LABEL = re.compile(r"|nan|#.*[!?]|#n/a", re.IGNORECASE)
_NO_NAME = re.compile(rf"{_NO_LABEL.pattern}|n/a|[\W\d]*\d", re.IGNORECASE)  # Or a spoilt x.


def file_columns(table: Table) -> list[int]:
    """The columns that name files. A `flow path` does not, unless its cells say so."""
    whole = table.named(rf"(({_THING}) )?file ?(name|path)?")
    columns = table.named(r"(.* )?(file ?(name|path)?|path)")
    return [c for c in columns if c in whole or all(map(_FILE_NAME.fullmatch, table.text(c)))]


def choose(table: Table, columns: list[int], categorical: list[int]) -> list[int]:
    """The columns that describe the design, in a table with one row a run."""
    reasons = why_not_parameters(table, columns) | dict.fromkeys({*categorical} & {*columns}, "")
    if skipped := [f"{table.shown([c])} ({why})" for c, why in reasons.items() if why]:
        sentence = f"Not parameters: {listed(skipped, 20)}. To choose, use --parameters."
        if {"counts the rows", "mostly empty"} & {*reasons.values()}:  # Neither is certain.
            warn(table.notes, sentence)
        else:
            table.notes.append(sentence)
    chosen = [column for column in columns if not reasons[column]]
    if unnamed := [column for column in chosen if _NO_NAME.fullmatch(table.names[column])]:
        raise table.error(f"{table.shown(unnamed)} needs a name. Give it one, or delete it.")
    if not chosen:
        raise table.error("found no parameters. Name them with --parameters.")
    return chosen


def why_not_parameters(table: Table, columns: list[int]) -> dict[int, str]:
    """For each column, why it is no parameter; nothing if it is one."""
    files = file_columns(table)
    reasons = {c: "files" if c in files else _why_not(table, c) for c in columns}
    varied = [c for c in columns if not reasons[c] and table.distinct([c]) > 1]
    for column in varied:
        others = [c for c in varied if c != column and not reasons[c]]
        # A sample's name repeats with its replicates, but it says nothing that the others do not.
        if others and table.is_named(column, ID) and table.distinct([column]) < len(table):
            is_name = table.distinct([column, *others]) == table.distinct([column])
            reasons[column] = "an ID" if is_name else ""
        elif others and len(table) >= FEW_LABELS and column not in table.stated:
            counts = table.holds(column, NUMBER).all() and is_counter(table.numbers(column))
            reasons[column] = "counts the rows" if counts else ""
    return reasons


def _why_not(table: Table, column: int) -> str:
    """Why the column is no parameter, by its own name and cells."""
    values = table.text(column)[~table.holds(column, BLANK)]
    uses, is_id = pd.Series(values).value_counts(), table.is_named(column, ID)
    if not len(values):
        return "empty"
    if table.is_named(column, NOTES) or all(map(_DATE.fullmatch, values)):
        return "notes"
    if table.is_numeric(column):
        is_id = table.is_named(column, _PLAIN_ID) or (is_id and uses.max() == 1)
        return "an ID" if is_id and not any(map(_FRACTION.match, values)) else ""
    if (column in table.stated and split_units(values)) or all(map(_WITH_UNIT.fullmatch, values)):
        return ""
    if 2 * len(values) < len(table):
        return "mostly empty" if uses.max() > 1 else "notes"
    if len(uses) == 1:
        return "the same text in every run"
    never_repeats = uses.max() == 1 and (is_id or len(uses) > 4)
    hardly_repeats = len(uses) > FEW_LABELS and 2 * (uses == 1).sum() > len(values)
    if never_repeats or hardly_repeats or len(uses) > MAX_LABELS:
        if not is_id and 2 * sum(map(bool, map(_FRACTION.match, values))) > len(values):
            table.numbers(column)  # Measurements such as 1.5±0.1 are no ID: this names the first.
        return "an ID"
    return ""


def column_numbers(table: Table, column: int) -> Float[np.ndarray, " n"] | None:
    """The values of a column of numbers, with or without a unit. Labels give None."""
    is_text = table.holds(column, TEXT)
    if not is_text.any():
        return table.numbers(column) if table.holds(column, NUMBER).any() else None
    rows, is_stated = is_text | table.holds(column, NUMBER), column in table.stated
    texts = table.text(column)[rows].tolist()
    if not (is_stated or all(map(_WITH_UNIT.fullmatch, texts))) or not (
        split := split_units(texts)
    ):
        return None
    # A typed table of designs is matched to a model, so no unit may be chosen for it.
    if not is_stated and len(units := sorted({*split[1]})) > 1:
        raise table.error(f"{table.shown([column])} mixes {listed(units)}. Use one unit.")
    values = np.full(len(table), np.nan)
    values[rows], unit = quantities(table, split, table.name(column))
    if unit and (note := f"{table.shown([column])} is in {unit}.") not in table.notes:
        table.notes.append(note)
    return values


def design_values(
    table: Table, columns: Iterable[int], categorical: Collection[int] = ()
) -> pd.DataFrame:
    """Numbers or labels under the columns' names, with NaN where a run has none."""
    values = {}
    for column in columns:
        if (name := table.name(column)) in values:
            raise table.error(f"several columns are named {name!r}. Rename them.")
        if column in categorical or (numbers := column_numbers(table, column)) is None:
            labels = pd.Series(table.text(column), dtype=object)
            values[name] = labels.mask(labels.str.fullmatch(_NO_LABEL).astype(bool))
        else:
            values[name] = pd.Series(np.where(np.isinf(numbers), np.nan, numbers))
    return pd.DataFrame(values)


def parameter_values(table: Table, columns: list[int], categorical: list[int]) -> pd.DataFrame:
    """As `design_values`, but strict: only a few runs may lack a value, and none may spoil it."""
    designs = design_values(table, columns, categorical)
    for column, name in zip(columns, designs, strict=True):
        if designs[name].dtype == object and column not in categorical:
            if table.is_numeric(column):
                table.numbers(column, " If these are labels, use --categorical.")
            designs[name] = _one_spelling(table, designs[name])
        if (gaps := designs[name].isna().sum()) and not is_rare(gaps, len(designs)):
            raise table.error(
                f"{name!r} has no value in {gaps:,} of {len(designs):,} runs. Fill it in, or leave "
                "it out with --parameters."
            )
    return designs


def _one_spelling(table: Table, labels: pd.Series) -> pd.Series:
    """Labels that differ only in case, spacing or a full stop take their commonest spelling."""
    commonest: dict[str, str] = {}
    respelt = {}
    for label in labels.value_counts().index:
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        usual = respelt[label] = commonest.setdefault(key, label)
        if usual != label and len(label) <= 2:  # Co is not CO.
            raise table.error(
                f"{labels.name!r} holds both {usual!r} and {label!r}. Spell them alike, or keep "
                "them apart with --categorical."
            )
        if usual != label:
            table.notes.append(f"Read {label!r} as {usual!r} in {labels.name!r}.")
    return labels.map(respelt)
