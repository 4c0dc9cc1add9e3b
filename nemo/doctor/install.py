# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the NeMo that a script in the working folder would import, without running any of it."""

import importlib.machinery
import importlib.metadata
import os
import sys
import textwrap
from pathlib import Path

import nemo
from nemo.doctor.report import Finding, Report

__all__ = ['OWN', 'PATCH_LIST', 'examine', 'installed_version']


OWN = Path(nemo.__file__).parent
PATCH_LIST = 'patches.txt'  # which a patched build has


def examine() -> Report:
    """The package, its version and its patches."""
    imported = _imported_here()
    is_own = imported.samefile(OWN)
    listing = imported / PATCH_LIST
    patches = listing.read_text(errors='replace').split() if listing.is_file() else []
    # nemo.__version__ is read from the installed metadata, whichever copy is imported.
    version = installed_version('nemo_toolkit') if is_own else None
    facts = {'nemo': {'path': str(imported), 'installed_path': str(OWN), 'version': version, 'patches': patches}}
    lines = [f"NeMo: {imported} ({version or 'not the installed one'})"]
    listed = f"Patches ({len(patches)}): {', '.join(patches) or 'none'}"
    lines += textwrap.wrap(listed, 110, subsequent_indent='    ', break_on_hyphens=False)
    return Report(facts, lines, [] if is_own else [_shadowed(imported)])


def installed_version(name: str) -> str | None:
    """That of a distribution, without importing it."""
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _imported_here() -> Path:
    spec = importlib.machinery.PathFinder.find_spec('nemo', [os.getcwd(), *sys.path])
    return Path(spec.origin).absolute().parent if spec and spec.origin else OWN


def _shadowed(imported: Path) -> Finding:
    fix = f"Take {imported.parent} off PYTHONPATH, or uninstall the editable install that points there."
    if imported.parent.samefile('.'):
        fix = "Keep your scripts in another folder and run them from there, or rename this one's nemo/."
    return Finding(str(imported), f"this NeMo hides the installed one, in {OWN}", fix)
