"""Carries a patch's dependency changes from upstream's pyproject.toml, which the wheel lacks, to its METADATA."""

import re
import sys
from collections import defaultdict
from typing import Any

from forklib.errors import ForkError
from forklib.patch import Fields, Patch

_PREFIX = "Requires-Dist: "


def changes(old_pyproject: bytes, new_pyproject: bytes, source: str) -> Fields:
    """Wheel-Drops and Wheel-Adds fields for every requirement that differs, and Wheel-Commands for new scripts."""
    old, new = _project_table(old_pyproject, source), _project_table(new_pyproject, source)
    added = {name: new["scripts"].pop(name) for name in sorted(new.get("scripts", {}).keys() - old.get("scripts", {}))}
    for key in sorted((old.keys() | new.keys()) - {"dependencies", "optional-dependencies"}):
        if (old.get(key) or None) != (new.get(key) or None):
            raise ForkError(
                f"{source}: pyproject.toml changes project.{key}; only dependencies and new scripts reach the wheel."
            )
    before, after = _requirements(old), _requirements(new)
    changed = [key for key in sorted(before.keys() | after.keys()) if before.get(key) != after.get(key)]
    drops = [("Wheel-Drops", _with_extra(*key)) for key in changed if key in before]
    adds = [("Wheel-Adds", requirement) for key in changed for requirement in after.get(key, [])]
    return drops + adds + [("Wheel-Commands", f"{name} = {target}") for name, target in added.items()]


def apply(patch: Patch, headers: list[str]) -> list[str]:
    """METADATA's header lines with the patch's changes made."""
    for dropped in patch.values("Wheel-Drops"):
        kept = [line for line in headers if not (line.startswith(_PREFIX) and _key(line) == _key(dropped))]
        if kept == headers:
            raise ForkError(f"{patch.path} doesn't fit: METADATA doesn't require {dropped}. Save the patch again.")
        headers = kept
    for added in patch.values("Wheel-Adds"):
        extra = _key(added)[1]
        if extra and f"Provides-Extra: {extra}" not in headers:
            headers = [*headers, f"Provides-Extra: {extra}"]
        headers = [*headers, _PREFIX + added]
    return headers


def _project_table(pyproject: bytes, source: str) -> dict[str, Any]:
    # Imported here because the build never parses TOML, and Python 3.10 has no parser of its own.
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return dict(tomllib.loads(pyproject.decode()).get("project", {}))
    except tomllib.TOMLDecodeError as error:
        raise ForkError(f"{source}: pyproject.toml is not valid TOML: {error}.") from None


def _requirements(project: dict[str, Any]) -> dict[tuple[str, str], list[str]]:
    groups = {"": project.get("dependencies", []), **project.get("optional-dependencies", {})}
    found = defaultdict(list)
    for extra, requirements in groups.items():
        for requirement in requirements:
            line = _with_extra(requirement, _normalised(extra))
            found[_key(line)].append(line)
    return found


def _with_extra(requirement: str, extra: str) -> str:
    if not extra:
        return requirement
    specifier, _, marker = (part.strip() for part in requirement.partition(";"))
    return f'{specifier} ; ({marker}) and extra == "{extra}"' if marker else f'{specifier} ; extra == "{extra}"'


def _key(requirement: str) -> tuple[str, str]:
    """The distribution, and the extra that asks for it."""
    name = re.split(r"[^\w.-]", requirement.removeprefix(_PREFIX).strip())[0]
    extra = re.search(r"""extra == ["']([\w.-]+)""", requirement)
    return _normalised(name), _normalised(extra[1]) if extra else ""


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
