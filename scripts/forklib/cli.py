"""The commands of scripts/fork.py."""

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from forklib import checks, export, history, onto, upstream, verify, worktree
from forklib.errors import ForkError

Command = Callable[[Path, argparse.Namespace], int]


def _open(root: Path, options: argparse.Namespace) -> int:
    """make a git work tree with upstream as the base and one commit per patch"""
    remarks = worktree.WorkTree(root, options.tree.resolve()).open()
    print(*remarks, f"opened {options.tree}", sep="\n")
    return 0


def _save(root: Path, options: argparse.Namespace) -> int:
    """write the work tree's commits back to patches/, nemo/ and tests/"""
    changed = worktree.WorkTree(root, options.tree.resolve()).save()
    for path in changed:
        print("saved" if (root / path).exists() else "removed", path)
    if not changed:
        print("nothing to save")
    return 0


def _rebase(root: Path, options: argparse.Namespace) -> int:
    """move the series to another upstream release, stopping at a conflict"""
    remarks = worktree.WorkTree(root, options.tree.resolve()).rebase(options.version)
    print(*remarks, f"the series is saved on {options.version}; run `make lock verify` next", sep="\n")
    return 0


def _show(root: Path, options: argparse.Namespace) -> int:
    """print a patch as an ordinary diff"""
    with history.scratch_history(root) as scratch:
        (patch,) = scratch.series.select([options.name])
        sys.stdout.buffer.write(scratch.repository.run("show", "--format=%B", scratch.commits[patch.name]))
    return 0


def _export(root: Path, options: argparse.Namespace) -> int:
    """write a `git am` file and a pull request description for each patch, or make a branch for each in a clone"""
    names = [options.folder, *options.names] if options.folder else []
    if options.onto:
        all_fit = True
        for fits, line in onto.export_onto(root, options.onto, names, options.signoff):
            print(line, flush=True)
            all_fit &= fits
        return int(not all_fit)
    if not names:
        raise ForkError("export needs a folder to write to, or --onto with a clone of upstream.")
    print(*export.export(root, Path(names[0]), names[1:], options.signoff), sep="\n")
    return 0


def _verify(root: Path, options: argparse.Namespace) -> int:
    """check that each patch's tests fail without it, by the declared symptom, and pass with it"""
    return _report(verify.verify(root, options.names, max(options.jobs, 1), options.fresh))


def _reproduce(root: Path, options: argparse.Namespace) -> int:
    """check that the reproduction tests fail on stock, by the declared symptom"""
    return _report(verify.reproduce(root, options.names))


def _check(root: Path, options: argparse.Namespace) -> int:
    """look for unowned files, patches that don't fit their layer, upstream's text and an outdated patch table"""
    faults = checks.faults(root)
    print("\n".join(faults) or "no faults")
    return int(bool(faults))


def _fetch(root: Path, options: argparse.Namespace) -> int:
    """download upstream's archives, and print a folder that gives stock when it is first on PYTHONPATH"""
    upstream.read_sdist(upstream.read_pin(root), root / upstream.CACHE)
    print(upstream.unpack_stock(root))
    return 0


def _report(verdicts: Iterable[verify.Verdict]) -> int:
    failed = False
    for patch, summary, faults in verdicts:
        print(f"FAILED {patch.name}" if faults else f"ok     {patch.name}: {summary}", flush=True)
        for fault in faults:
            print(f"  {fault}", flush=True)
        failed |= bool(faults)
    return int(failed)


def _parser(root: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fork.py", description="Maintains the patch series: docs/maintaining.md.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(run: Command, tree: bool = False) -> argparse.ArgumentParser:
        command = commands.add_parser(run.__name__.lstrip("_"), help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        if tree:
            default = worktree.DEFAULT_FOLDER
            command.add_argument("--tree", type=Path, default=root / default, help=f"work tree (default: {default})")
        return command

    add(_open, tree=True)
    add(_save, tree=True)
    add(_show).add_argument("name", metavar="NAME")
    exporting = add(_export)
    exporting.add_argument("folder", nargs="?", metavar="DIR", help="where the files go; left out with --onto")
    exporting.add_argument("--onto", type=Path, metavar="CHECKOUT", help="make branches on this clone's HEAD")
    exporting.add_argument("--signoff", action="store_true", help="add Signed-off-by with your git identity")
    verifying = add(_verify)
    verifying.add_argument("--jobs", type=int, default=1, help="patches to verify at a time (default: 1)")
    verifying.add_argument("--fresh", action="store_true", help="run the tests even if their result is remembered")
    for command in (exporting, verifying, add(_reproduce)):
        command.add_argument("names", nargs="*", default=[], metavar="NAME", help="patches (default: all)")
    add(_rebase, tree=True).add_argument("version", metavar="VERSION")
    add(_check)
    add(_fetch)
    return parser


def main(root: Path, arguments: list[str]) -> int:
    # Before Python 3.12, argparse takes no NAME after an option that follows DIR.
    flags_last = sorted(arguments, key=lambda argument: argument == "--signoff")
    options = _parser(root).parse_args(flags_last)
    run: Command = options.run
    try:
        return run(root, options)
    except (ForkError, OSError) as error:
        print(f"fork.py: {error}", file=sys.stderr)
        return 1
