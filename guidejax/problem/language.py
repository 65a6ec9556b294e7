"""The language of constraints and requirements. Text is parsed and checked, and never executed.

In a checked tree, the name `_i` stands for the i-th of the names that the checker was given.
"""

import ast
import keyword
import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from types import ModuleType
from typing import Any

from guidejax.errors import InputError

MAX_LENGTH = 4_000

ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
FUNCTIONS = {"abs", "sqrt", "exp", "log", "log10", "sin", "cos", "tan"}
EXTREMES = {"min": "minimum", "max": "maximum"}
COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)


def quote(name: str) -> str:
    """A parameter's name as a constraint spells it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def index_of(name: str) -> int:
    """The i of the name `_i`."""
    return int(name[1:])


def variables(node: ast.expr) -> set[int]:
    """The indices of the names that a checked tree uses."""
    names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
    return {index_of(name) for name in names if name.startswith("_")}


def label_codes(labels: Sequence[Sequence[str | bool] | None]) -> dict[str | bool, int]:
    """One number for each label, whichever parameters share it."""
    distinct = dict.fromkeys(label for choices in labels for label in choices or ())
    return {label: code for code, label in enumerate(distinct)}


def call(name: str, operands: list[Any], xp: ModuleType) -> Any:
    if name in EXTREMES:
        return reduce(getattr(xp, EXTREMES[name]), operands)
    return getattr(xp, name)(*operands)


def sides(node: Any) -> tuple[ast.expr, ast.expr]:
    """The left and the right of a comparison."""
    return node.left, node.comparators[0]


def conjuncts(node: ast.expr) -> list[ast.expr]:
    """The parts of a condition that must all hold."""
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        return [clause for part in node.values for clause in conjuncts(part)]
    return [node]


class Checker:
    """Rebuilds a tree from the permitted nodes alone, with labels turned into their codes."""

    words = frozenset({*FUNCTIONS, *EXTREMES, "and", "or", "pi", "True", "False"})
    subjects = "parameters"
    grammar = (
        "Use parameter names (in `backticks` if need be), numbers, + - * / **, "
        f"{', '.join(sorted({*FUNCTIONS, *EXTREMES}))}, a comparison, `and` and `or`."
    )

    def __init__(self, labels: Mapping[str, Sequence[str | bool] | None]):
        """`labels` maps each name, in order, to its labels if it has any."""
        self.names, self.labels = list(labels), list(labels.values())
        self.codes = label_codes(self.labels)

    @contextmanager
    def reading(self, text: str, kind: str) -> Iterator[ast.expr]:
        """The text's tree, not yet checked. An error in the block is said to be in this text."""
        if not isinstance(text, str) or len(text) > MAX_LENGTH:
            raise InputError(f"The {kind} must be text of at most {MAX_LENGTH:,} characters.")
        try:
            yield ast.parse(self._numbered(text).strip(), mode="eval").body
        except InputError as error:
            raise InputError(f"In the {kind} {text!r}: {error}") from None
        except SyntaxError, ValueError, RecursionError, MemoryError, OverflowError:
            raise InputError(f"Cannot read the {kind} {text!r}. {self.grammar}") from None

    def _numbered(self, text: str) -> str:
        """Replace names by `_0`, `_1`, ..., so that any name, however odd, can be used."""
        names = self.names
        spellings = {f"`{name}`": index for index, name in enumerate(names)}
        spellings |= {name: i for i, name in enumerate(names) if re.search(r"[^\W\d]", name)}
        known = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        quoted, other = "\"[^\"]*\"|'[^']*'", r"(?<![\w.])([^\W\d]\w*|`.*?`)"

        def substitute(match: re.Match[str]) -> str:
            """Group 1 is a known name, and group 2 any other word. Quoted labels pass."""
            if match[1]:
                return f" _{spellings[match[1]]} "
            if match[2] and match[2] not in self.words:
                listed = ", ".join(names)
                raise InputError(f"{match[2]} is not one of the {self.subjects}, {listed}.")
            return "**" if match[0] == "^" else match[0]

        return re.sub(rf"(?<![\w.])({known})(?![\w(])|{quoted}|{other}|\^", substitute, text)

    def condition(self, node: ast.expr) -> ast.expr:
        """The checked tree of a condition. A chain such as a < b < c becomes an `and` of pairs."""
        if isinstance(node, ast.BoolOp):
            return ast.BoolOp(node.op, [self.condition(part) for part in node.values])
        if not (isinstance(node, ast.Compare) and all(type(o) in COMPARISONS for o in node.ops)):
            raise InputError(f"there must be a comparison, such as < or ==. {self.grammar}")
        terms = [node.left, *node.comparators]
        pairs = list(map(self.comparison, terms, node.ops, terms[1:], strict=False))
        return pairs[0] if len(pairs) == 1 else ast.BoolOp(ast.And(), pairs)

    def comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
        labelled = isinstance(op, ast.Eq | ast.NotEq) and (self.label(left) or self.label(right))
        first, second = (self.label(x) if labelled else self.number(x) for x in (left, right))
        if first is None or second is None:
            raise InputError("a label is compared with a number.")
        if not variables(first) | variables(second):
            raise InputError("a comparison names no parameter.")
        return ast.Compare(first, [op], [second])

    def label(self, node: ast.expr) -> ast.expr | None:
        """The checked tree of a label, or of a parameter that has labels; otherwise `None`."""
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bool):
            if node.value not in self.codes:
                raise InputError(f"{node.value!r} is not a label of any parameter.")
            return ast.Constant(float(self.codes[node.value]))
        named = isinstance(node, ast.Name) and any(self.labels[i] for i in variables(node))
        return node if named else None

    def number(self, node: ast.expr) -> ast.expr:
        """The checked tree of arithmetic."""
        if self.label(node):
            raise InputError("labels can only be compared, with == or !=.")
        match node:
            case ast.Constant(int() | float() as value):
                return ast.Constant(float(value))
            case ast.Name("pi"):
                return ast.Constant(math.pi)
            case ast.Name() if variables(node):
                return node
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.number(operand)
            case ast.UnaryOp(ast.USub() as op, operand):
                return ast.UnaryOp(op, self.number(operand))
            case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
                return ast.BinOp(self.number(left), op, self.number(right))
            case ast.Call(ast.Name(name) as function, arguments, []) if (
                name in FUNCTIONS and len(arguments) == 1
            ) or (name in EXTREMES and arguments):
                return ast.Call(function, [self.number(x) for x in arguments], [])
        raise InputError(f"part of it is not arithmetic. {self.grammar}")
