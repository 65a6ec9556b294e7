"""Constraints that leave only thin parts of the space, such as "p == 0 or q == 0".

Random draws never land on a face or a sheet, so each such part becomes a case of its own, in which
its equalities are solved. The cases only say where to look: the constraints, as they were written,
still decide what is allowed.
"""

import ast
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

from guidejax.errors import InputError
from guidejax.problem.constraints import Clause, evaluate
from guidejax.problem.language import variables
from guidejax.problem.parameters import Parameter, is_discrete
from guidejax.problem.region import Region

MAX_CASES = 64


class Pin(NamedTuple):
    """A parameter held at one value, in the user's units."""

    position: int
    value: float


class Unsolved(NamedTuple):
    """A condition that random draws can meet. It only tells one case from another."""

    form: str


Case = frozenset[Pin | Clause | Unsolved]


def find_cases(region: Region, kinds: list[Parameter]) -> list[Case]:
    """The ways in which all the constraints can hold. Most spaces have one."""
    finder = _CaseFinder(region, kinds)
    return _all_of(finder.cases(clause.node, clause.text) for clause in region.clauses)


def _all_of(conditions: Iterable[list[Case]]) -> list[Case]:
    """The cases of an `and`: one from each condition, together."""
    cases: list[Case] = [frozenset()]
    for options in conditions:
        cases = _any_of([[first | second] for first, second in product(cases, options)])
    return cases


def _any_of(conditions: Iterable[list[Case]]) -> list[Case]:
    """The cases of an `or`. One that asks for all that another does, and more, is part of that."""
    cases = list(dict.fromkeys(case for options in conditions for case in options))
    cases = [case for case in cases if not any(other < case for other in cases)]
    if len(cases) > MAX_CASES:
        raise InputError(
            f"The constraints can be met in more than {MAX_CASES} separate ways, each with its own "
            "equalities. Fix some of the parameters, and search the ways in turn."
        )
    return cases


class _CaseFinder:
    """Finds the cases of one condition, by its form and by trying it on random designs."""

    def __init__(self, region: Region, kinds: list[Parameter]):
        self.probes = region.values(region.probes())
        self.ends = np.array([(kind.pieces[0][0], kind.pieces[-1][1]) for kind in kinds], float)
        self.continuous = {i for i, kind in enumerate(kinds) if not is_discrete(kind)}

    def cases(self, node: ast.expr, text: str) -> list[Case]:
        """The ways in which a condition can hold. `text` is the constraint that it is part of."""
        unsolved: list[Case] = [frozenset({Unsolved(ast.dump(node))})]
        match node:
            case ast.BoolOp(joint, parts):
                combine = _any_of if isinstance(joint, ast.Or) else _all_of
                options = [self.cases(part, text) for part in parts]
                needs = (need for cases in options for case in cases for need in case)
                return unsolved if all(type(n) is Unsolved for n in needs) else combine(options)
            case ast.Compare(left, [ast.Eq() | ast.LtE() | ast.GtE() as op], [right]):
                if isinstance(left, ast.Constant):
                    mirrored = {ast.LtE: ast.GtE, ast.GtE: ast.LtE, ast.Eq: ast.Eq}[type(op)]()
                    return self.comparison(right, mirrored, left, text) or unsolved
                return self.comparison(left, op, right, text) or unsolved
        return unsolved

    def comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr, text: str) -> list[Case]:
        """The cases of one comparison; none if random draws can meet it."""
        node, gap = ast.Compare(left, [op], [right]), ast.BinOp(left, ast.Sub(), right)
        is_equality, used = isinstance(op, ast.Eq), variables(gap)
        equality: list[Case] = [frozenset({Clause(node, text, ast.dump(node))})]
        if not used & self.continuous:
            return equality if is_equality else []
        gaps = _evaluate(gap, self.probes)
        if not is_equality and (gaps <= 0 if isinstance(op, ast.LtE) else gaps >= 0).any():
            return []
        if isinstance(right, ast.Constant):
            if isinstance(left, ast.Name) and is_equality:
                return [frozenset({Pin(min(used), float(right.value))})]  # type: ignore[arg-type]
            if parts := _deciding_parts(left, op, right.value):
                nodes = (ast.Compare(part, [op], [right]) for part in parts if variables(part))
                return _any_of(self.cases(part, text) for part in nodes)
        return self.corner(gap, np.sign(gaps)) or (equality if is_equality else [])

    def corner(self, gap: ast.expr, signs: np.ndarray) -> list[Case]:
        """The one corner of the box at which the gap closes, as that of "p + q <= 0" does."""
        if not (signs == signs[0]).all():
            return []
        corner, used = self.probes[0].copy(), sorted(variables(gap))
        for position in used:
            both = np.where(
                np.arange(len(corner)) == position, self.ends[position, :, None], corner
            )
            corner = both[(signs[0] * _evaluate(gap, both)).argmin()]
        pins = frozenset(Pin(position, float(corner[position])) for position in used)
        return [pins] if _evaluate(gap, corner) == 0 else []


def _deciding_parts(node: ast.expr, op: ast.cmpop, limit: object) -> list[ast.expr]:
    """Parts of which one must meet the limit if the whole does."""
    match node:
        case ast.BinOp(left, ast.Mult(), right) if limit == 0:
            return [left, right]
        case ast.Call(ast.Name("min"), parts) if not isinstance(op, ast.GtE):
            return parts
        case ast.Call(ast.Name("max"), parts) if not isinstance(op, ast.LtE):
            return parts
    return []


def _evaluate(node: ast.expr, values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return evaluate(node, values, np)
