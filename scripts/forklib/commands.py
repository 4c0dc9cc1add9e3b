"""Carries a patch's console commands from upstream's pyproject.toml to the wheel."""

from forklib.files import Files
from forklib.patch import Patch

_ENTRY_POINTS, _SECTION = "entry_points.txt", "[console_scripts]\n"
_LAUNCHER = '''"""Starts {name} from the NeMo beside this file, even if another one comes first on PYTHONPATH."""

import os
import sys


def main():
    sys.path.insert(0, os.path.dirname(__file__))
    import nemo

    del sys.path[0]
    from {module} import {function} as command

    return command()
'''


def install(patch: Patch, package: Files, dist_info: Files) -> None:
    """Adds an entry point for each Wheel-Commands field, and a top-level module for it to call."""
    for command in patch.values("Wheel-Commands"):
        name, _, target = command.partition(" = ")
        module, _, function = target.partition(":")
        launcher = f"_{name.replace('-', '_')}_launcher"
        package[f"{launcher}.py"] = _LAUNCHER.format(name=name, module=module, function=function).encode()
        listed = dist_info.get(_ENTRY_POINTS, b"").decode()
        listed = listed if _SECTION in listed else f"{_SECTION}\n{listed}"
        dist_info[_ENTRY_POINTS] = listed.replace(_SECTION, f"{_SECTION}{name} = {launcher}:main\n").encode()
