"""The imports and `__all__` that patches write. A set of patches gets the entries that its own code uses."""

import ast
import functools
from collections.abc import Collection, Iterator

_COLUMNS = 119
_PUNCTUATION = str.maketrans("[],.|", "     ")
_Import = ast.Import | ast.ImportFrom


def imported_names(text: str) -> set[str]:
    return {_bound(alias) for node in _top_level(text) if isinstance(node, _Import) for alias in node.names}


def our_lines(text: str, upstreams: Collection[str]) -> set[int]:
    """The 0-based lines of our statements, and the blanks between two. `upstreams` are upstream's imported names."""
    found = {line for node in _ours(text, upstreams) for line in _span(node)}
    lines = text.split("\n")
    return found | {n + 1 for n in found if n + 2 in found and not lines[n + 1]}


def pruned(text: str, upstreams: Collection[str]) -> str:
    """Drops our imports that the text doesn't use, and the entries of `__all__` that it doesn't define."""
    used, defined, lines = _used_names(text), _defined_names(text), text.split("\n")
    for node in reversed(list(_ours(text, upstreams))):
        if isinstance(node, _Import):
            entries = [ast.unparse(alias) for alias in node.names]
            kept = [entry for entry, alias in zip(entries, node.names, strict=True) if _bound(alias) in used]
            opening = f"from {node.module} import " if isinstance(node, ast.ImportFrom) else "import "
            statement = _listing(opening, kept, "", "()")
        else:
            entries = ast.literal_eval(node.value)
            kept = [repr(name) for name in entries if name in defined]
            statement = _listing("__all__ = ", kept, "[]", "[]")
        if len(kept) < len(entries):
            start, stop = _span(node).start, _span(node).stop
            leaves_a_gap = not kept and start and not lines[start - 1] and not lines[stop]
            lines[start - 1 if leaves_a_gap else start : stop] = statement if kept else []
    return "\n".join(lines)


def _ours(text: str, upstreams: Collection[str]) -> Iterator[_Import | ast.Assign]:
    lines = text.split("\n")
    for node in _top_level(text):
        if isinstance(node, _Import):
            is_for_its_effect = "# noqa" in lines[node.lineno - 1] or getattr(node, "module", "") == "__future__"
            if not is_for_its_effect and not any(_bound(alias) in {*upstreams, "*"} for alias in node.names):
                yield node
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__" and not upstreams:
            yield node


def _listing(opening: str, entries: list[str], inline: str, wrapped: str) -> list[str]:
    line = f"{opening}{inline[:1]}{', '.join(entries)}{inline[1:]}"
    if len(line) <= _COLUMNS:
        return [line]
    return [opening + wrapped[0], *(f"    {entry}," for entry in entries), wrapped[1]]


def _used_names(text: str) -> set[str]:
    """Less the classes that the text defines: a patch that is left out may have replaced one with an import."""
    used, classes = set(), set()
    for node in (node for statement in _top_level(text) for node in ast.walk(statement)):
        if isinstance(node, ast.ClassDef):
            classes.add(node.name)
        if isinstance(node, ast.Name):
            used.add(node.id)
        for annotation in filter(None, [getattr(node, "annotation", None), getattr(node, "returns", None)]):
            quoted = (part.value for part in ast.walk(annotation) if isinstance(part, ast.Constant))
            used.update(name for value in quoted for name in str(value).translate(_PUNCTUATION).split())
    return used - classes


def _defined_names(text: str) -> set[str]:
    defined = set()
    for node in _top_level(text):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            defined.update(name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name))
    return defined


@functools.lru_cache(maxsize=512)
def _top_level(text: str) -> list[ast.stmt]:
    return ast.parse(text).body


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _span(node: ast.stmt) -> range:
    return range(node.lineno - 1, node.end_lineno or node.lineno)
