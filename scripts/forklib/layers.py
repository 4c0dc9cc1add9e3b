"""What each layer asks of its patches: a size, and a description that someone else can act on."""

import re

from forklib.errors import ForkError
from forklib.patch import Patch
from forklib.subsets import Subsets

UPSTREAM_BUDGET = 400  # source lines, with all that the patch requires


def faults(subsets: Subsets) -> list[str]:
    found = []
    for patch in subsets.series.patches:
        try:
            found += [f"{patch.path}: {fault}" for fault in _size_faults(patch, subsets) + _description_faults(patch)]
        except ForkError as error:  # it can't be exported
            found.append(str(error))
    return list(dict.fromkeys(found))


def source_lines_with_needs(patch: Patch, subsets: Subsets) -> int:
    return sum(subsets.size(one).source for one in [*subsets.series.needs(patch), patch])


def _size_faults(patch: Patch, subsets: Subsets) -> list[str]:
    size, found = subsets.size(patch), []
    if patch.layer == "upstream" and (total := source_lines_with_needs(patch, subsets)) > UPSTREAM_BUDGET:
        found.append(
            f"it has {total} source lines with what it requires, and the upstream layer allows {UPSTREAM_BUDGET}. "
            "Split it, or move it to proposals."
        )
    for budget in patch.values("Budget"):
        if not (limits := re.fullmatch(r"(\d+) source lines, (\d+) test lines", budget)):
            found.append(f"write 'Budget: {budget}' as '<n> source lines, <n> test lines'.")
        elif size.source > int(limits[1]) or size.tests > int(limits[2]):
            found.append(
                f"it has {size.source} source and {size.tests} test lines, and its budget is {budget}. "
                "Move the rest to a patch that requires it."
            )
        if patch.requires:
            found.append("a patch with a Budget stands alone. Take out its Requires.")
    return found


def _description_faults(patch: Patch) -> list[str]:
    found = [
        f"say after 'Competes: {value}', in one sentence, how this patch differs."
        for value in patch.values("Competes")
        if " " not in value
    ]
    if patch.fork_only and not patch.values("Fork-Only"):
        found.append("add a 'Fork-Only:' field that says why upstream won't have it.")
    if not patch.fork_only and patch.changes_source and not (patch.values("Repro") and patch.values("Failure")):
        found.append("add a 'Repro:' field with a snippet that shows the fault, and a 'Failure:' that describes it.")
    return found
