"""Constraints on the parameters: their clauses, and how far a design is from meeting one."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np

from guidejax.problem.language import (
    ARITHMETIC,
    EXTREMES,
    Checker,
    call,
    conjuncts,
    index_of,
    sides,
    variables,
)

ROUNDING = 2e-6  # Relative slack, so that float32 agrees with float64 about ties.
TIE = 8  # In units of the last place: how near two sides of an inequality count as equal.
UNDEFINED = 1e3  # The violation where a side is NaN or infinite: far, but still finite.


@dataclass(frozen=True)
class Clause:
    """One comparison, or an `or` of several. Parameter `i` is the name `_i` in `node`.

    `text` is the whole constraint as it was written. `form` spells out the tree, so that equal
    clauses compare equal and share compiled code.
    """

    node: ast.expr = field(compare=False)
    text: str
    form: str

    @property
    def sides(self) -> tuple[ast.expr, ast.expr]:
        return sides(self.node)


def parse(text: str, labels: Mapping[str, Sequence[str | bool] | None]) -> list[Clause]:
    """Split a constraint into clauses that must all hold.

    `labels` maps each parameter's name, in order, to its labels if it has any.
    """
    checker = Checker(labels)
    with checker.reading(text, "constraint") as tree:
        return [Clause(part, text, ast.dump(part)) for part in conjuncts(checker.condition(tree))]


def evaluate(node: ast.expr, values: Any, xp: ModuleType) -> Any:
    """The value of an expression, given the parameters along the last axis of `values`."""
    match node:
        case ast.Constant(value):
            return xp.asarray(value, values.dtype)
        case ast.Name(name):
            return values[..., index_of(name)]
        case ast.UnaryOp(_, operand):
            return -evaluate(operand, values, xp)
        case ast.BinOp(left, op, right):
            return ARITHMETIC[type(op)](evaluate(left, values, xp), evaluate(right, values, xp))
        case ast.Call(ast.Name(name), arguments):
            return call(name, [evaluate(argument, values, xp) for argument in arguments], xp)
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
    (left_base, left), (right_base, right) = (_split(x, values, bases, xp) for x in sides(node))
    right = right + (right_base - left_base)
    gap, slack = left - right, TIE * xp.finfo(values.dtype).eps * (abs(left) + abs(right))
    tie = abs(gap) <= slack
    kind = type(node.ops[0])  # type: ignore[attr-defined]
    if kind is ast.Eq:
        holds = abs(gap) <= ROUNDING * (abs(left) + abs(right) + scale)
    elif kind is ast.NotEq:
        holds, gap = ~tie, scale
    else:
        side = gap < 0 if kind in (ast.Lt, ast.LtE) else gap > 0
        holds = side & ~tie if kind in (ast.Lt, ast.Gt) else side | tie
    distance = xp.where(xp.isfinite(gap), abs(gap) / scale + ROUNDING, UNDEFINED)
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
            return bases[index_of(name)], values[..., index_of(name)]
        case ast.UnaryOp(_, operand):
            base, rest = _split(operand, values, bases, xp)
            return -base, -rest
        case ast.BinOp(left, op, right):
            (a, da), (b, db) = (_split(side, values, bases, xp) for side in (left, right))
            apply = ARITHMETIC[type(op)]
            if isinstance(op, ast.Add | ast.Sub):
                return apply(a, b), apply(da, db)
            if isinstance(op, ast.Mult):
                return a * b, a * db + b * da + da * db
            if isinstance(op, ast.Div) and b:
                return a / b, (da - a / b * db) / (b + db)
            return 0.0, apply(a + da, b + db)
        case ast.Call(ast.Name(name), arguments):
            parts = [_split(argument, values, bases, xp) for argument in arguments]
            base = parts[0][0] if name in EXTREMES else 0.0
            return base, call(name, [own - base + rest for own, rest in parts], xp)
    raise TypeError(f"Not an expression: {ast.dump(node)}")
