"""Cut a sheet's rows into blocks of data, each under its header, and join those of one table."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import takewhile

from guidejax.readers.cells import BLANK
from guidejax.readers.messages import listed, refusal
from guidejax.readers.rows import LOOK_AHEAD, UsualRow, header_of_numbers, header_of_words
from guidejax.readers.sheets import Row
from guidejax.readers.statements import subject

FEWEST_ROWS = 3  # Fewer rows of numbers, set apart from the rest, are a preamble or a footer.
MINOR_TABLE = 0.1  # A table with less than this share of the largest one's rows is left out.

_SUMMARY = r"(grand |sub)?totals?|sum|mean|average|avg|median|variance|st(d|andard)?\.? ?dev\w*"
_SUMMARY_OR_LABEL = re.compile(rf"({_SUMMARY}|count|(min|max)(imum)?|sd|std)[.:]?")


@dataclass
class Block:
    names: list[str] = field(default_factory=list)  # Empty if there is no header.
    units: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    breaks: list[int] = field(default_factory=list)  # Rows that follow an empty line and text.


def find_blocks(rows: list[Row], usual: UsualRow) -> list[Block]:
    """The blocks that hold data, without their preambles and footers."""
    if not usual.numeric:  # Only a list of designs has no number at all.
        rows = [row for row in rows if len(row.kinds) == len(usual.kinds)]
        return [Block(rows[0].cells, rows=rows[1:])] if rows[1:] else []
    blocks = [Block()]
    for at, row in enumerate(rows):
        block, is_data = blocks[-1], usual.is_data(row)
        is_under_names = block.names and not block.rows
        if is_under_names and usual.is_units(row, _follows_gap(rows, at)):
            block.units = row.cells
        elif names := _header(rows, at, is_data, block, usual):
            blocks.append(Block(names))
        elif is_data:
            block.rows.append(row)
        elif usual.is_comment(row):
            continue
        elif (is_under_names and row.numbers) or (
            not block.names and len(block.rows) < FEWEST_ROWS
        ):
            blocks[-1] = Block()  # What came before this title or setting was preamble too.
        elif _follows_gap(rows, at):
            block.breaks.append(len(block.rows))
    blocks = [replace(block, rows=_trimmed(block, usual)) for block in blocks]
    return [block for block in blocks if block.rows]


def _follows_gap(rows: list[Row], at: int) -> bool:
    return rows[at].line > rows[at - 1].line + 1


def _header(rows: list[Row], at: int, is_data: bool, block: Block, usual: UsualRow) -> list[str]:
    """The names that the row gives the columns, if it starts a block after this one."""
    row = rows[at]
    if row.cells == block.names:
        return block.names
    if is_data and block.rows and (block.names or usual.is_surely_data(block.rows[-1])):
        return []
    below = rows[at + 1 : at + LOOK_AHEAD]
    if is_data:
        return header_of_numbers(row, rows[at - 1].cells if at else [], below, usual, block.names)
    if block.units and not block.rows and BLANK in row.kinds:
        return []  # Words on some of the columns, between their units and their data.
    # pandas leaves its index unnamed, but a row that would end a table must name every column.
    return header_of_words(row, below, usual, unnamed=0 if block.names and block.rows else 1)


def _trimmed(block: Block, usual: UsualRow) -> list[Row]:
    """The rows without a footer and, if there is no header, without doubtful ones at the top."""
    rows = block.rows
    sure = [at for at, row in enumerate(rows) if usual.is_surely_data(row)]
    if not sure:
        return []
    footers = [at for at in block.breaks if at > sure[-FEWEST_ROWS:][0]]
    footers += [at for at in range(sure[-1] + 1, len(rows)) if _follows_gap(rows, at)]
    return rows[0 if block.names else sure[0] : min(footers, default=None)]


def one_table(source: str, blocks: list[Block], is_sweep: bool) -> Block:
    """Join the blocks that have the same header, and refuse to choose between two tables."""
    if blocks[1:] and not blocks[0].names and all(row.starts_with_text for row in blocks[0].rows):
        blocks = blocks[1:]  # Named values without a header are settings.
    tables: dict[tuple[str, ...], Block] = {}
    # Two runs of a sweep may be equal. Any other block that comes again counts once.
    for block in blocks if is_sweep or len(blocks) == 1 else _without_repeats(blocks):
        # In a sweep, a name may count the runs, as CST's `S1,1 (7)` does, or state their values.
        header = (subject(re.sub(r"\(\d+\)", "", n)) if is_sweep else n for n in block.names)
        tables.setdefault(tuple(header), Block(block.names, block.units)).rows += block.rows
    largest = max(tables.values(), key=lambda table: len(table.rows))
    fewest = FEWEST_ROWS if is_sweep else max(FEWEST_ROWS, MINOR_TABLE * len(largest.rows))
    if len(rivals := [table for table in tables.values() if len(table.rows) >= fewest]) > 1:
        spans = listed(f"{table.rows[0].line}:{table.rows[-1].line}" for table in rivals)
        raise refusal(
            f"{source} holds several tables, with data on lines {spans}. Choose one, with its "
            "header, by --lines."
        )
    return replace(largest, rows=_without_summary(largest.rows))


def _without_repeats(blocks: list[Block]) -> list[Block]:
    by_content: dict[str, Block] = {}
    for block in blocks:
        by_content.setdefault("\n".join("\t".join(row.cells) for row in block.rows), block)
    return list(by_content.values())


def _without_summary(rows: list[Row]) -> list[Row]:
    """Drop closing rows such as `Total` and `Mean`. Alone or repeated, `SD` names a design."""
    labels = (next(filter(None, row.cells)).casefold() for row in reversed(rows))
    if not _SUMMARY_OR_LABEL.fullmatch(last := next(labels)):
        return rows
    uses = Counter([last, *labels])  # In order from the last row up.
    closing = list(takewhile(lambda x: uses[x] == 1 and _SUMMARY_OR_LABEL.fullmatch(x), uses))
    is_summary = any(re.match(_SUMMARY, label) for label in closing)
    return rows[: max(1, len(rows) - len(closing))] if is_summary else rows
