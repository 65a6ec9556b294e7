"""Which columns are parameters, and their values. An ID or a notes column is not one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.problem.inference import MAX_LABELS
from guidejax.readers.cells import BLANK, NUMBER, TEXT, UNIT
from guidejax.readers.curves import is_counter
from guidejax.readers.messages import LONG_LIST, listed, warn
from guidejax.readers.resampling import is_rare
from guidejax.readers.statements import in_one_unit, split_units
from guidejax.readers.table import Table

_RUN = (
    r"run|sample|specimen|case|trial|job|test|exp(eriment)?|sim(ulation)?|design|curve|row|well"
    r"|rep(licate)?|repeat|batch|serial"
)
_SURELY_ID = (
    rf"|({_RUN}) ?(id|no|nr|num(ber)?|index|name|label|code)?|uuid|idx|no|nr|name|label"
    r"|unnamed \d+|(random )?seed"
)
ID = rf"{_SURELY_ID}|(.* )?(id|uuid)|index"  # The rest may be a diameter or a refractive index.
NOTES = (
    rf"(({_RUN}) )?(notes?|comments?|remarks?|description|status|date|timestamp|operator"
    r"|kommentar|bemerkung(en)?)"
)
FEW_LABELS = 10  # No more than these are a choice of materials, say, if any of them repeats.
FEW_UNREPEATED_LABELS = 4  # No more than these are a choice even if none repeats.
FEWEST_COUNTED_ROWS = 10  # Down fewer rows, 1, 2, 3 may well be a parameter.
LONGEST_SYMBOL = 2  # In so short a label, the case matters: Co is not CO.
COUNTS_ROWS, MOSTLY_EMPTY = "counts the rows", "mostly empty"  # The reasons that are not certain.

_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./](19|20)\d\d)([ T:].*)?")
_FILE_NAME = re.compile(r"|.+\.[a-zA-Z]\w{1,4}")
_FRACTION = re.compile(r"\W?\d*[.,]\d*[1-9]")
_WITH_UNIT = re.compile(rf".*[\d.](?: |(?=\D\D|°)){UNIT}")  # In a cell, 316L is a label.
_NO_LABEL = re.compile(r"|nan|#.*[!?]|#n/a", re.IGNORECASE)
_NO_NAME = re.compile(rf"{_NO_LABEL.pattern}|n/a|-?inf(inity)?|[\W\d]*\d", re.IGNORECASE)


def file_columns(table: Table) -> list[int]:
    """The columns that name files. A `flow path` does not, unless its cells say so."""
    surely = table.named(rf"(({_RUN}) )?file ?(name|path)?")
    perhaps = table.named(r"(.* )?(file ?(name|path)?|path)")
    return [c for c in perhaps if c in surely or all(map(_FILE_NAME.fullmatch, table.text(c)))]


def choose_parameters(table: Table, columns: list[int], categorical: list[int]) -> list[int]:
    """The columns that describe the design, in a table with one row a run."""
    reasons = why_not_parameters(table, columns) | dict.fromkeys({*categorical} & {*columns}, "")
    if skipped := [f"{table.shown([c])} ({why})" for c, why in reasons.items() if why]:
        sentence = f"Not parameters: {listed(skipped, LONG_LIST)}. To choose, use --parameters."
        if {COUNTS_ROWS, MOSTLY_EMPTY} & {*reasons.values()}:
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
    """For each column, why it is no parameter; blank if it is one."""
    files = file_columns(table)
    reasons = {c: "files" if c in files else _why_not(table, c) for c in columns}
    varying = [c for c in columns if not reasons[c] and table.count_distinct([c]) > 1]
    for column in varying:
        if not (others := [c for c in varying if c != column and not reasons[c]]):
            continue
        distinct = table.count_distinct([column])
        if table.is_named(column, ID) and distinct < len(table):
            # A sample's name repeats with its replicates, and then so does every parameter.
            reasons[column] = "an ID" if table.count_distinct([column, *others]) == distinct else ""
        elif len(table) >= FEWEST_COUNTED_ROWS and column not in table.stated:
            counts = table.holds(column, NUMBER).all() and is_counter(table.numbers(column))
            reasons[column] = COUNTS_ROWS if counts else ""
    return reasons


def _why_not(table: Table, column: int) -> str:
    """Why the column is no parameter, by its own name and cells."""
    if table.holds(column, NUMBER).all() and not table.is_named(column, f"{ID}|{NOTES}"):
        return ""
    values = table.text(column)[~table.holds(column, BLANK)].tolist()
    if not values:
        return "empty"
    if table.is_named(column, NOTES) or all(map(_DATE.fullmatch, values)):
        return "notes"
    uses, named_as_id = Counter(values), table.is_named(column, ID)
    never_repeats = len(uses) == len(values)
    if table.is_numeric(column):
        is_id = table.is_named(column, _SURELY_ID) or (named_as_id and never_repeats)
        return "an ID" if is_id and not any(map(_FRACTION.match, values)) else ""
    if (column in table.stated and split_units(values)) or all(map(_WITH_UNIT.fullmatch, values)):
        return ""
    if len(values) < len(table) / 2:
        return "notes" if never_repeats else MOSTLY_EMPTY
    if len(uses) == 1:
        return "the same text in every run"
    are_names = never_repeats and (named_as_id or len(uses) > FEW_UNREPEATED_LABELS)
    hardly_repeats = len(uses) > FEW_LABELS and list(uses.values()).count(1) > len(values) / 2
    if not (are_names or hardly_repeats or len(uses) > MAX_LABELS):
        return ""
    if not named_as_id and sum(1 for value in values if _FRACTION.match(value)) > len(values) / 2:
        table.numbers(column)  # Measurements such as 1.5±0.1 are no ID, so this refuses the first.
    return "an ID"


def column_numbers(table: Table, column: int) -> Float[np.ndarray, " n"] | None:
    """The values of a column of numbers, with or without a unit. Labels give None."""
    is_text, is_number = table.holds(column, TEXT), table.holds(column, NUMBER)
    if not is_text.any():
        return table.numbers(column) if is_number.any() else None
    texts, is_stated = table.text(column)[is_text | is_number].tolist(), column in table.stated
    quantities = split_units(texts) if is_stated or all(map(_WITH_UNIT.fullmatch, texts)) else None
    if quantities is None:
        return None
    # A typed table of designs is matched to a model, so no unit may be chosen for it.
    if not is_stated and len(units := sorted({*quantities.units})) > 1:
        raise table.error(f"{table.shown([column])} mixes {listed(units)}. Use one unit.")
    values = np.full(len(table), np.nan)
    values[is_text | is_number], unit = in_one_unit(table, quantities, table.name(column))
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
    """As `design_values`, but strict: few runs may lack a value, and none may mistype a number."""
    designs = design_values(table, columns, categorical)
    for column, name in zip(columns, designs, strict=True):
        if designs[name].dtype == object and column not in categorical:
            if table.is_numeric(column):  # This refuses the first text among the numbers.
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
        if usual != label and len(label) <= LONGEST_SYMBOL:
            raise table.error(
                f"{labels.name!r} holds both {usual!r} and {label!r}. Spell them alike, or keep "
                "them apart with --categorical."
            )
        if usual != label:
            table.notes.append(f"Read {label!r} as {usual!r} in {labels.name!r}.")
    return labels.map(respelt)
