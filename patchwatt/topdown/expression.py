"""Arithmetic from a table of formulas. Python only parses the text; nothing in it is ever run."""

import ast
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

LONGEST = 400
ALLOWED = "numbers, names, + - * /, brackets, min(), max() and `a if x < y else b`"
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}
_FUNCTIONS: dict[str, Callable[[list[float]], float]] = {"min": min, "max": max}

Lookup = Callable[[str], float]
_Compiled = Callable[[Lookup], float]


class Expression:
    def __init__(self, text: str) -> None:
        """Raises ValueError with what is wrong."""
        self.names: list[str] = []
        if len(text) > LONGEST:
            raise ValueError(f"it is longer than {LONGEST} characters")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(" ".join(text.split()), mode="eval")
        except (SyntaxError, ValueError, MemoryError):
            raise ValueError(f"{text!r} is not a formula of {ALLOWED}") from None
        self._compiled = self._compile(tree.body)

    def value(self, lookup: Lookup) -> float:
        """NaN where it divides by zero or uses a NaN."""
        return self._compiled(lookup)

    def _compile(self, node: ast.expr) -> _Compiled:
        match node:
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool) and number < 1e30:
                return lambda _: float(number)
            case ast.Name(id=name):
                self.names.append(name)
                return lambda lookup: lookup(name)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._applied(operator.neg, operand)
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
                return self._applied(_OPERATORS[type(sign)], left, right)
            case ast.Call(func=ast.Name(id=name), args=[_, _, *_] as parts, keywords=[]) if name in _FUNCTIONS:
                return self._applied(lambda *values: _FUNCTIONS[name](list(values)), *parts)
            case ast.IfExp(test=ast.Compare(left=left, ops=[test], comparators=[right])) if type(test) in _OPERATORS:
                holds = self._applied(_OPERATORS[type(test)], left, right)
                then, otherwise = self._compile(node.body), self._compile(node.orelse)
                return lambda lookup: {1.0: then, 0.0: otherwise}.get(holds(lookup), holds)(lookup)
        raise ValueError(f"{ast.unparse(node)!r} is not allowed. A formula has {ALLOWED}")

    def _applied(self, function: Callable[..., Any], *nodes: ast.expr) -> _Compiled:
        parts = [self._compile(node) for node in nodes]

        def value(lookup: Lookup) -> float:
            values = [part(lookup) for part in parts]
            try:
                return float(function(*values)) if all(map(math.isfinite, values)) else math.nan
            except ZeroDivisionError:
                return math.nan

        return value
