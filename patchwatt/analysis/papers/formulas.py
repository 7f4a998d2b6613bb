"""A CPU's table of formulas: its events, the terms made of them, and the tree of nodes."""

import ast
import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from simpleeval import SimpleEval

from patchwatt.analysis.papers.perf_events import usual_name
from patchwatt.base.errors import UsageError
from patchwatt.base.text import keyword, read_toml

_LONGEST = 400
_ALLOWED = "numbers, names, + - * /, brackets, min(), max() and `a if x < y else b`"
_SYNTAX = (
    *(ast.Name, ast.Load, ast.UnaryOp, ast.USub, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div),
    *(ast.IfExp, ast.Compare, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
_FUNCTIONS = {"min": min, "max": max}


class Expression:
    def __init__(self, text: str) -> None:
        """Raises ValueError with what is wrong, also in a branch that is seldom taken."""
        if len(text) > _LONGEST:
            raise ValueError(f"it is longer than {_LONGEST} characters")
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(" ".join(text.split()), mode="eval").body
        except (SyntaxError, ValueError, MemoryError):
            raise ValueError(f"{text!r} is not a formula of {_ALLOWED}") from None
        nodes = list(ast.walk(self._tree))
        if not all(map(_is_allowed, nodes)):
            raise ValueError(f"{text!r} is not allowed. A formula has {_ALLOWED}")
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        self.names = [node.id for node in nodes if isinstance(node, ast.Name) and node not in called]

    def value(self, known: Mapping[str, float]) -> float:
        """NaN where it divides by zero or uses a NaN."""

        def lookup(name: ast.Name) -> float:
            if not math.isfinite(known[name.id]):
                raise ArithmeticError
            return known[name.id]

        try:
            return float(SimpleEval(functions=_FUNCTIONS, names=lookup).eval("", self._tree))
        except ArithmeticError:
            return math.nan


def _is_allowed(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value=int() | float() as number):
            return not isinstance(number, bool) and number < 1e30
        case ast.Call(func=ast.Name(id=name), args=[_, _, *_]):
            return name in _FUNCTIONS
    return isinstance(node, _SYNTAX)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


class Node(_Strict):
    formula: str
    clock: str
    """The event or term by whose change its PPP is normalised."""
    under: str | None = None


class _File(_Strict):
    name: str = Field(min_length=1)
    events: dict[str, str] = Field(min_length=1)
    terms: dict[str, str] = {}
    smt_on: dict[str, str] = {}
    smt_off: dict[str, str] = {}
    nodes: dict[str, Node] = Field(min_length=1, max_length=500)


@dataclass(frozen=True)
class Formulas:
    """For one state of SMT."""

    events: Mapping[str, str]
    expressions: Mapping[str, Expression]
    """Each comes after those that it uses."""
    needs: Mapping[str, frozenset[str]]
    """The events behind each name."""

    def values(self, counts: Mapping[str, float]) -> dict[str, float]:
        """Of every name. NaN where an event is missing or a formula divides by zero."""
        known = {name: counts.get(event, math.nan) for name, event in self.events.items()}
        for name, expression in self.expressions.items():
            known[name] = expression.value(known)
        return known


@dataclass(frozen=True)
class Table:
    name: str
    nodes: Mapping[str, Node]
    by_smt: Mapping[bool, Formulas]

    def tree(self, under: str | None = None, level: int = 1) -> Iterator[tuple[str, int]]:
        """Each node with its level, followed by those under it."""
        for name, node in self.nodes.items():
            if node.under == under:
                yield name, level
                yield from self.tree(name, level + 1)

    def events(self, smt: bool, *nodes: str) -> list[str]:
        """What these nodes need, or all nodes."""
        formulas = self.by_smt[smt]
        names = [used for name in nodes or self.nodes for used in (name, self.nodes[name].clock)]
        needed = {event for name in names for event in formulas.needs[name]}
        return [event for event in dict.fromkeys(formulas.events.values()) if event in needed]

    def top_events(self, smt: bool) -> list[str]:
        """Without these there is no analysis."""
        return self.events(smt, *(name for name, node in self.nodes.items() if node.under is None))


@cache
def skylake() -> Table:
    return read_table(Path(__file__).with_name("skylake.toml"))


def read_table(path: Path) -> Table:
    try:
        file = _File.model_validate(read_toml(path, "formulas"))
        table = Table(file.name, file.nodes, {True: _formulas(file, file.smt_on), False: _formulas(file, file.smt_off)})
        if stray := file.nodes.keys() - dict(table.tree()).keys():
            raise ValueError(f"nodes.{min(stray)}: `under` must name a node that leads to the top")
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise UsageError(f"{path}: {'.'.join(map(str, error['loc']))}: {error['msg']}.") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}.") from None
    return table


def _formulas(file: _File, of_smt: Mapping[str, str]) -> Formulas:
    events = {name: usual_name(keyword(event)) for name, event in file.events.items()}
    expressions: dict[str, Expression] = {}
    for name, text in [*file.terms.items(), *of_smt.items(), *((n, node.formula) for n, node in file.nodes.items())]:
        if name in expressions or name in events:
            raise ValueError(f"{name} is defined twice")
        try:
            expressions[name] = Expression(text)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    uses = {name: expression.names for name, expression in expressions.items()}
    for name, used in [*uses.items(), *((name, [node.clock]) for name, node in file.nodes.items())]:
        if unknown := [each for each in used if each not in events and each not in expressions]:
            raise ValueError(f"{name} uses {unknown[0]}, which is no event, term or node with SMT both on and off")
    try:
        order = [name for name in TopologicalSorter(uses).static_order() if name in expressions]
    except CycleError as circle:
        raise ValueError(f"{' and '.join(sorted(set(circle.args[1])))} is defined by itself") from None
    needs = {name: frozenset([event]) for name, event in events.items()}
    for name in order:
        needs[name] = frozenset(event for used in uses[name] for event in needs[used])
    return Formulas(events, {name: expressions[name] for name in order}, needs)
