"""The public names of our modules. As a script, adds those of the checkout to released_names.txt, for a release."""

import ast
import sys
from pathlib import Path

LIST = Path(__file__).with_suffix(".txt")


def recorded():
    """(module, dotted name, argument names) for each line of the list."""
    return [(module, name, rest) for module, name, *rest in map(str.split, LIST.read_text().splitlines())]


def lines_of(root):
    for file in root.glob("nemo/**/*.py"):
        module = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        yield from (f"{module} {line}" for line in _definitions(ast.parse(file.read_text()).body))


def _definitions(body, prefix=""):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and (node.name[0] != "_" or node.name == "__init__"):
            # A decorator may turn a function into a property, or change what it takes.
            is_plain = isinstance(node, ast.FunctionDef) and not node.decorator_list
            arguments = [one.arg for one in node.args.args + node.args.kwonlyargs] if is_plain else []
            yield " ".join([prefix + node.name, *(one for one in arguments if one[0] != "_" and one != "self")])
            if isinstance(node, ast.ClassDef):
                yield from _definitions(node.body, f"{prefix}{node.name}.")


if __name__ == "__main__":
    known = LIST.read_text().splitlines() if LIST.exists() else []
    checkout = Path(sys.argv[1]) if sys.argv[1:] else LIST.parents[2]
    LIST.write_text("".join(f"{line}\n" for line in sorted({*known, *lines_of(checkout)})))
