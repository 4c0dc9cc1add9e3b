"""Each patch as a pull request: a mail for `git am`, and a description."""

import re
from pathlib import Path

from forklib import files
from forklib.errors import ForkError
from forklib.git import user_identity
from forklib.mails import scratch_mails
from forklib.patch import Patch
from forklib.series import Series
from forklib.subsets import Subsets


def export(root: Path, folder: Path, names: list[str], signoff: bool) -> list[str]:
    """Writes the named patches and those they require; with no names, all but the fork-only. Returns a report."""
    signer = user_identity(root) if signoff else None
    subsets = Subsets(root)
    stack = subsets.series
    wanted = stack.offered(names) + stack.needs(*stack.offered(names))
    output: files.Files = {}
    report = []
    written: list[Patch] = []
    with scratch_mails(subsets, signer) as mails:
        for number, patch in enumerate(stack.patches, 1):
            if patch in wanted:
                stem, needs = f"{number:04}-{patch.name}", stack.needs(patch)
                mail = mails.of(patch, needs)
                report.append(f"wrote {folder / stem}.patch and .md")
                if written != needs and not mails.fits(mail, patch, written):
                    mail = mails.of(patch, written)
                    report[-1] += ", to follow the files before it. To send it alone, export it alone"
                if not mails.fits(mail, patch, written):
                    raise ForkError(f"{patch.path} doesn't apply after the patches before it. Export it alone.")
                output |= {f"{stem}.patch": mail, f"{stem}.md": description(patch, stack).encode()}
                written.append(patch)
            elif not names:
                report.append(f"left out {patch.name}: fork-only")
    files.write(folder, output)
    others = sorted(path.name for path in folder.glob("*.patch") if path.name not in output)
    return report + [f"note: {folder / name} is not part of this export" for name in others]


def description(patch: Patch, stack: Series) -> str:
    paths = [file.path for file in patch.edits] + patch.our_files
    collections = sorted({match[1].upper() for path in paths if (match := re.search(r"collections/(\w+)/", path))})
    required = [f"{other.name} ({other.subject})" for other in stack.select(patch.requires)]
    links = [f"Fixes {url}" for url in patch.values("Bug")] + [f"See also {url}" for url in patch.values("Related")]
    rivals = [value.replace(" ", ": ", 1) for value in patch.values("Competes")]
    failure = [f"Without this change: {failure}" for failure in patch.values("Failure")]
    tests = [f"Run the tests with `python -m pytest {' '.join(patch.test_modules)}`"] if patch.test_modules else []
    tests += [f"`{case.selector}` fails without this change" for case in patch.reproductions]
    sections = {
        "Design note" if patch.layer == "proposals" else "Overview": patch.body or patch.subject,
        "Reproducing it": "\n\n".join(patch.blocks("Repro") + failure),
        "Why it stays in the fork": "\n\n".join(patch.values("Fork-Only")),
        "Collection": ", ".join(collections) or "Core",
        "Changelog": _bullets(patch.values("Change") or [patch.subject]),
        "Usage": "\n\n".join(patch.blocks("Usage")) or "Nothing changes in how NeMo is called or configured.",
        "Checks run": _bullets(patch.values("Checked") or ["None recorded"]),
        "Tests": _bullets(tests),
        "Related": _bullets(links + rivals),
    }
    heading = (
        f"# {patch.subject}\n\n"
        f"Based on nemo_toolkit {stack.pin.version}.\n\nRequires: {', '.join(required) or 'no other patch'}"
    )
    return "\n\n".join([heading, *(f"## {title}\n\n{text}" for title, text in sections.items() if text)]) + "\n"


def _bullets(items: list[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
