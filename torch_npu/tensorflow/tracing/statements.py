"""The source of a file, as the pieces that each line runs."""

import ast
import functools
import linecache
from collections.abc import Iterator
from dataclasses import dataclass

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(frozen=True, eq=False)
class Scope:
    name: str
    parameters: frozenset[str]
    assigned: frozenset[str]  # Its own variables.
    shared: frozenset[str]  # Those that it declares global or nonlocal.
    outer: "Scope | None"


@dataclass(frozen=True, eq=False)
class Piece:
    """A simple statement, the head of a compound one, or the body of a lambda."""

    lineno: int
    nodes: list[ast.AST]  # Each comes before those inside it.
    scope: Scope


def _inside(node: ast.AST, takes_statements: bool) -> Iterator[ast.AST]:
    """It stays out of the functions that are defined there."""
    for child in ast.iter_child_nodes(node):
        if takes_statements or not isinstance(child, ast.stmt):
            yield child
            if not isinstance(child, _Function | ast.ClassDef):
                yield from _inside(child, takes_statements)


def _pieces(node: ast.AST, outer: Scope | None) -> Iterator[Piece]:
    if isinstance(node, _Function):
        nodes = list(_inside(node, takes_statements=True))
        shared = {name for each in nodes if isinstance(each, ast.Global | ast.Nonlocal) for name in each.names}
        assigned = {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        parameters = frozenset(each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg))
        outer = Scope(
            getattr(node, "name", "<lambda>"), parameters, frozenset(assigned - shared), frozenset(shared), outer
        )
        if isinstance(node, ast.Lambda):
            yield Piece(node.body.lineno, nodes, outer)
        for each in nodes:
            if isinstance(each, ast.stmt) and not isinstance(each, _Function | ast.ClassDef):
                yield Piece(each.lineno, [each, *_inside(each, takes_statements=False)], outer)
    for child in ast.iter_child_nodes(node):
        yield from _pieces(child, outer)


@functools.lru_cache(maxsize=64)
def _by_line(text: str) -> dict[int, list[Piece]]:
    found: dict[int, list[Piece]] = {}
    try:
        for piece in _pieces(ast.parse(text), None):
            for lineno in {getattr(node, "lineno", piece.lineno) for node in piece.nodes}:
                found.setdefault(lineno, []).append(piece)
    except (RecursionError, SyntaxError):  # The file has changed since it was imported.
        return {}
    return found


def pieces_by_line(filename: str) -> dict[int, list[Piece]]:
    """Empty if there is no source."""
    return _by_line("".join(linecache.getlines(filename)))
