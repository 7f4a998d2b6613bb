"""The paper's rule: where a debugger would stop for a breakpoint on each changed line."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from patchwatt.prefilter.line_table import LineTables


def breakpoints(
    tables: LineTables, path: str, lines: Iterable[int], matters: Callable[[int], bool]
) -> dict[int, set[int]]:
    """The addresses of each line, in every inlined copy.

    A line without code of its own, such as an argument, stands for the next line with code in its function. Finding a
    function's bounds is slow, so that is done only if one of the next line's addresses `matters`.
    """
    wanted = list(lines)
    statements: dict[int, set[int]] = defaultdict(set)
    for row in tables.rows_in(path) if wanted else ():
        if row.is_statement:
            statements[row.line].add(row.address)
    with_code = sorted(statements)

    @cache
    def declarations_near(line: int) -> set[int]:
        return tables.function_lines(path, min(statements[line]))

    found = {}
    for line in wanted:
        if (place := bisect_left(with_code, line)) == len(with_code):
            continue
        following = with_code[place]
        if following == line or (
            any(map(matters, statements[following]))
            and not any(line < declared <= following for declared in declarations_near(following))
        ):
            found[line] = statements[following]
    return found
