"""Constraints written as text. They are parsed and interpreted here, and never executed."""

import ast
import keyword
import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np

from guidejax.errors import InputError

MAX_LENGTH = 4_000
ROUNDING = 2e-6  # Relative slack, so that float32 agrees with float64 about ties.

_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_FUNCTIONS = {"abs", "sqrt", "exp", "log", "log10", "sin", "cos", "tan"}
_REDUCTIONS = {"min": "minimum", "max": "maximum"}
_COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)
_GRAMMAR = (
    "Use parameter names (in `backticks` if need be), numbers, + - * / **, "
    f"{', '.join(sorted({*_FUNCTIONS, *_REDUCTIONS}))}, a comparison, `and` and `or`."
)


@dataclass(frozen=True)
class Clause:
    """One comparison, or an `or` of several. Parameter `i` is the name `_i` in `node`."""

    node: ast.expr = field(compare=False)
    text: str
    form: str

    @property
    def sides(self) -> tuple[ast.expr, ast.expr]:
        return _sides(self.node)


def quote(name: str) -> str:
    """A parameter's name as a constraint spells it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def variables(node: ast.expr) -> set[int]:
    names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
    return {int(name[1:]) for name in names if name.startswith("_")}


def parse(text: str, labels: Mapping[str, Sequence[str | bool] | None]) -> list[Clause]:
    """Split a constraint into clauses that must all hold.

    `labels` maps each parameter's name, in order, to its labels if it has any.
    """
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise InputError(
            f"A constraint is text of at most {MAX_LENGTH:,} characters, like 'a < b'."
        )
    try:
        tree = ast.parse(_number_names(text, list(labels)).strip(), mode="eval").body
        node = _Checker(list(labels.values())).condition(tree)
    except InputError as error:
        raise InputError(f"In the constraint {text!r}: {error}") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
        raise InputError(f"Cannot read the constraint {text!r}. {_GRAMMAR}") from None
    return [Clause(part, text, ast.dump(part)) for part in _conjuncts(node)]


def label_codes(labels: Sequence[Sequence[str | bool] | None]) -> dict[str | bool, int]:
    """One number for each label, whichever parameters share it."""
    distinct = dict.fromkeys(label for choices in labels for label in choices or ())
    return {label: code for code, label in enumerate(distinct)}


def evaluate(node: ast.expr, values: Any, xp: ModuleType) -> Any:
    """The value of an expression, given the parameters along the last axis of `values`."""
    match node:
        case ast.Constant(value):
            return xp.asarray(value, values.dtype)
        case ast.Name(name):
            return values[..., int(name[1:])]
        case ast.UnaryOp(_, operand):
            return -evaluate(operand, values, xp)
        case ast.BinOp(left, op, right):
            return _ARITHMETIC[type(op)](evaluate(left, values, xp), evaluate(right, values, xp))
        case ast.Call(ast.Name(name), arguments):
            return _call(name, [evaluate(argument, values, xp) for argument in arguments], xp)
    raise TypeError(f"Not an expression: {ast.dump(node)}")


def violation(
    node: ast.expr, values: Any, bases: Sequence[float], scale: Any, xp: ModuleType
) -> Any:
    """Zero where a condition holds; elsewhere positive, growing with the distance in `scale`s.

    Parameter `i` is `bases[i] + values[..., i]`.
    """
    if isinstance(node, ast.BoolOp):
        combine = xp.add if isinstance(node.op, ast.And) else xp.minimum
        return reduce(combine, (violation(part, values, bases, scale, xp) for part in node.values))
    (left_base, left), (right_base, right) = (_split(x, values, bases, xp) for x in _sides(node))
    right = right + (right_base - left_base)
    gap, slack = left - right, 8 * xp.finfo(values.dtype).eps * (abs(left) + abs(right))
    tie = abs(gap) <= slack
    kind = type(node.ops[0])  # type: ignore[attr-defined]
    if kind is ast.Eq:
        holds = abs(gap) <= ROUNDING * (abs(left) + abs(right) + scale)
    elif kind is ast.NotEq:
        holds, gap = ~tie, scale
    else:
        side = gap < 0 if kind in (ast.Lt, ast.LtE) else gap > 0
        holds = side & ~tie if kind in (ast.Lt, ast.Gt) else side | tie
    distance = xp.where(xp.isfinite(gap), abs(gap) / scale + ROUNDING, 1e3)
    return xp.where(holds & xp.isfinite(gap), 0.0, distance)


def _split(
    node: ast.expr, values: Any, bases: Sequence[float], xp: ModuleType
) -> tuple[float, Any]:
    """An expression as an exact base and a small rest, which float32 would lose in their sum."""
    if not variables(node) and any(bases):
        return float(evaluate(node, np.zeros(0), np)), xp.zeros((), values.dtype)
    if not any(bases[position] for position in variables(node)):
        return 0.0, evaluate(node, values, xp)
    match node:
        case ast.Name(name):
            return bases[int(name[1:])], values[..., int(name[1:])]
        case ast.UnaryOp(_, operand):
            base, rest = _split(operand, values, bases, xp)
            return -base, -rest
        case ast.BinOp(left, op, right):
            (a, da), (b, db) = (_split(side, values, bases, xp) for side in (left, right))
            apply = _ARITHMETIC[type(op)]
            if isinstance(op, ast.Add | ast.Sub):
                return apply(a, b), apply(da, db)
            if isinstance(op, ast.Mult):
                return a * b, a * db + b * da + da * db
            if isinstance(op, ast.Div) and b:
                return a / b, (da - a / b * db) / (b + db)
            return 0.0, apply(a + da, b + db)
        case ast.Call(ast.Name(name), arguments):
            parts = [_split(argument, values, bases, xp) for argument in arguments]
            base = parts[0][0] if name in _REDUCTIONS else 0.0
            return base, _call(name, [own - base + rest for own, rest in parts], xp)
    raise TypeError(f"Not an expression: {ast.dump(node)}")


def _call(name: str, operands: list[Any], xp: ModuleType) -> Any:
    if name in _REDUCTIONS:
        return reduce(getattr(xp, _REDUCTIONS[name]), operands)
    return getattr(xp, name)(*operands)


def _sides(node: Any) -> tuple[ast.expr, ast.expr]:
    return node.left, node.comparators[0]


def _conjuncts(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        return [clause for part in node.values for clause in _conjuncts(part)]
    return [node]


def _number_names(text: str, names: list[str]) -> str:
    """Replace names by `_0`, `_1`, ..., so that any name, however odd, can be used."""
    spellings = {f"`{name}`": index for index, name in enumerate(names)}
    spellings |= {name: index for index, name in enumerate(names) if re.search(r"[^\W\d]", name)}
    known = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    pattern = rf"""(?<![\w.])({known})(?![\w(])|"[^"]*"|'[^']*'|(?<![\w.])([^\W\d]\w*|`.*?`)|\^"""

    def substitute(match: re.Match[str]) -> str:
        if match[1]:
            return f" _{spellings[match[1]]} "
        if match[2] and match[2] not in {*_FUNCTIONS, *_REDUCTIONS, *_WORDS}:
            raise InputError(f"{match[2]} is not one of the parameters, {', '.join(names)}.")
        return "**" if match[0] == "^" else match[0]

    return re.sub(pattern, substitute, text)


_WORDS = {"and", "or", "pi", "True", "False"}


class _Checker:
    """Rebuilds a tree from the permitted nodes alone, with labels turned into their codes."""

    def __init__(self, labels: list[Sequence[str | bool] | None]):
        self.labels = labels
        self.codes = label_codes(labels)

    def condition(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.BoolOp):
            return ast.BoolOp(node.op, [self.condition(part) for part in node.values])
        if not (isinstance(node, ast.Compare) and all(type(o) in _COMPARISONS for o in node.ops)):
            raise InputError(f"there must be a comparison, such as < or ==. {_GRAMMAR}")
        terms = [node.left, *node.comparators]
        pairs = list(map(self.comparison, terms, node.ops, terms[1:]))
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
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bool):
            if node.value not in self.codes:
                raise InputError(f"{node.value!r} is not a label of any parameter.")
            return ast.Constant(float(self.codes[node.value]))
        named = isinstance(node, ast.Name) and any(self.labels[i] for i in variables(node))
        return node if named else None

    def number(self, node: ast.expr) -> ast.expr:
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
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return ast.BinOp(self.number(left), op, self.number(right))
            case ast.Call(ast.Name(name) as function, arguments, []) if (
                name in _FUNCTIONS and len(arguments) == 1
            ) or (name in _REDUCTIONS and arguments):
                return ast.Call(function, [self.number(x) for x in arguments], [])
        raise InputError(f"part of it is not arithmetic. {_GRAMMAR}")
