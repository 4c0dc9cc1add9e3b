"""The ordered patches of a repository, with the files that they own."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from forklib import files, forwarding, upstream
from forklib.errors import ForkError
from forklib.files import Files
from forklib.patch import LAYERS, Patch, from_file

SERIES_FILE = "patches/series"
_HEADING = "# One patch name a line, in the order of application. Written by scripts/fork.py save."


@dataclass
class Series:
    pin: upstream.Pin
    patches: list[Patch]

    def __post_init__(self) -> None:
        earlier: dict[str, Patch] = {}
        owners: dict[str, str] = {}
        self._needs: dict[str, set[str]] = {}
        for patch in self.patches:
            if patch.name in earlier:
                raise ForkError(f"{SERIES_FILE}: two patches are named {patch.name}. Remove or rename one.")
            _check_requires(patch, earlier)
            needs = self._needs[patch.name] = set(patch.requires).union(*(self._needs[n] for n in patch.requires))
            for path in patch.owned:
                if owners.setdefault(path, patch.name) != patch.name:
                    raise ForkError(f"{patch.path}: {path} already belongs to {owners[path]}. Keep one owner.")
            for path in (amendment.path for amendment in patch.amendments):
                if owners.get(path) not in needs:
                    owner = owners.get(path, "the patch that adds it")
                    raise ForkError(f"the patch {patch.name} changes {path}, so add {owner} to its Requires.")
            earlier[patch.name] = patch

    def needs(self, *patches: Patch) -> list[Patch]:
        """What these require, directly or not, in series order."""
        return [other for other in self.patches if any(other.name in self._needs[patch.name] for patch in patches)]

    def offered(self, names: list[str]) -> list[Patch]:
        """The named patches; with no names, all that are meant for upstream."""
        return self.select(names) if names else [patch for patch in self.patches if not patch.fork_only]

    def changes(self, upstream_files: Files, root: Path) -> dict[str, Files]:
        """By patch name, the files that it changes, as the series has them after it."""
        ours = {path: files.read(root, path) for patch in self.patches for path in patch.owned}
        changes: dict[str, Files] = {patch.name: {} for patch in self.patches}
        for patch in reversed(self.patches):
            changes[patch.name] = {path: ours[path] for path in patch.our_files}
            ours |= {amendment.path: amendment.undo(ours[amendment.path]) for amendment in patch.amendments}
        tree = dict(upstream_files)
        for patch in self.patches:
            changes[patch.name] |= edited_files(patch, tree)
            tree |= changes[patch.name]
        return changes

    def select(self, names: list[str]) -> list[Patch]:
        """The named patches, in series order."""
        known = [patch.name for patch in self.patches]
        for name in names:
            if name not in known:
                raise ForkError(f"no patch is named {name!r}. {SERIES_FILE} has: {', '.join(known)}.")
        return [patch for patch in self.patches if patch.name in names]

    def definition(self) -> Files:
        """The pin, the order and the patch files, as the repository stores them."""
        order = "\n".join([_HEADING, *(patch.name for patch in self.patches)]) + "\n"
        texts = {upstream.PIN_FILE: self.pin.text(), SERIES_FILE: order} | {p.path: p.text() for p in self.patches}
        return {path: text.encode() for path, text in texts.items()}

    def require_complete(self, root: Path) -> None:
        """Refuses a patch or module that the series doesn't know, since a build would leave it out."""
        known = {SERIES_FILE, *forwarding.inputs(root)}
        known.update(path for patch in self.patches for path in (patch.path, *patch.modules))
        for path in files.list_folder(root, "patches") + files.list_folder(root, "nemo"):
            if path not in known:
                fault = "no patch owns it" if path.startswith("nemo/") else f"{SERIES_FILE} doesn't list it"
                raise ForkError(f"{path}: {fault}. Commit it in the work tree and save, or delete it.")


def load(root: Path) -> Series:
    patches = []
    stored = {PurePosixPath(path).name: path for path in files.list_folder(root, "patches")}
    for number, line in enumerate(files.decode(files.read(root, SERIES_FILE), SERIES_FILE).splitlines(), 1):
        if name := line.partition("#")[0].strip():
            if not (path := stored.get(f"{name}.patch")):
                raise ForkError(f"{SERIES_FILE}:{number}: {name}.patch is missing. Restore it, or remove the line.")
            patches.append(from_file(files.decode(files.read(root, path), path), path))
            if patches[-1].path != path:
                raise ForkError(f"{path}: its Name and Folder fields say {patches[-1].path}. Make the two agree.")
    return Series(upstream.read_pin(root), patches)


def edited_files(patch: Patch, tree: Files, under: str = "") -> Files:
    """Upstream's files below the folder `under` that the patch edits, given the tree that it applies to."""
    changed = {}
    for file in patch.edits:
        if file.path.startswith(under):
            try:
                if file.path not in tree:
                    raise ForkError(f"upstream has no {file.path}")
                changed[file.path] = file.apply(tree[file.path])
            except ForkError as error:
                raise ForkError(
                    f"{patch.path} doesn't fit: {error}. Restore patches/ and {upstream.PIN_FILE} from git, "
                    "and change them only with scripts/fork.py."
                ) from None
    if taken := [path for path in patch.owned if path in tree]:
        raise ForkError(f"{patch.path} adds {taken[0]}, which upstream already has. Rename ours.")
    return changed


def _check_requires(patch: Patch, earlier: dict[str, Patch]) -> None:
    for name in patch.requires:
        if name not in earlier:
            raise ForkError(
                f"the patch {patch.name} requires {name}, which doesn't come before it. If {name} was dropped or "
                "upstream has absorbed it, take it out of Requires: reword the commit in the work tree, and save."
            )
        if LAYERS.index(earlier[name].layer) > LAYERS.index(patch.layer):
            kind = "fork-only" if earlier[name].fork_only else "proposal"
            raise ForkError(
                f"{patch.path} can't require the {kind} {name}, which is in a later layer. Change the Folder of one."
            )
