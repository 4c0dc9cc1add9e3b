"""The ordered patches of a repository, with the files that they own."""

from dataclasses import dataclass
from pathlib import Path

from forklib import files, upstream
from forklib.errors import ForkError
from forklib.files import Files
from forklib.patch import Patch, from_file, patch_path

SERIES_FILE = "patches/series"
_HEADING = "# One patch name a line, in the order of application. Written by scripts/fork.py save."


@dataclass
class Series:
    pin: upstream.Pin
    patches: list[Patch]

    def __post_init__(self) -> None:
        earlier: dict[str, Patch] = {}
        owners: dict[str, str] = {}
        for patch in self.patches:
            if patch.name in earlier:
                raise ForkError(f"{SERIES_FILE}: two patches are named {patch.name}. Remove or rename one.")
            _check_requires(patch, earlier)
            for path in patch.owned:
                if owners.setdefault(path, patch.name) != patch.name:
                    raise ForkError(f"{patch.path}: {path} already belongs to {owners[path]}. Keep one owner.")
            earlier[patch.name] = patch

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
        known = {SERIES_FILE} | {path for patch in self.patches for path in (patch.path, *patch.modules)}
        for path in files.list_folder(root, "patches") + files.list_folder(root, "nemo"):
            if path not in known:
                fault = "no patch owns it" if path.startswith("nemo/") else f"{SERIES_FILE} doesn't list it"
                raise ForkError(f"{path}: {fault}. Commit it in the work tree and save, or delete it.")


def load(root: Path) -> Series:
    patches = []
    for number, line in enumerate(files.decode(files.read(root, SERIES_FILE), SERIES_FILE).splitlines(), 1):
        if name := line.partition("#")[0].strip():
            path = patch_path(name)
            if not (root / path).is_file():
                raise ForkError(f"{SERIES_FILE}:{number}: {path} is missing. Restore it, or remove the line.")
            patches.append(from_file(files.decode(files.read(root, path), path), path))
            if patches[-1].name != name:
                raise ForkError(f"{path}: its Name field says {patches[-1].name}. Make the two agree.")
    return Series(upstream.read_pin(root), patches)


def changed_files(patch: Patch, tree: Files, root: Path, under: str = "") -> Files:
    """The files below the folder `under` that the patch edits or adds, given the tree that it applies to."""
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
    for path in patch.owned:
        if path.startswith(under):
            if path in tree:
                raise ForkError(f"{patch.path} adds {path}, which upstream already has. Rename ours.")
            changed[path] = files.read(root, path)
    return changed


def _check_requires(patch: Patch, earlier: dict[str, Patch]) -> None:
    for name in patch.requires:
        if name not in earlier:
            raise ForkError(
                f"the patch {patch.name} requires {name}, which doesn't come before it. If {name} was dropped or "
                "upstream has absorbed it, take it out of Requires: reword the commit in the work tree, and save."
            )
        if earlier[name].fork_only and not patch.fork_only:
            raise ForkError(f"{patch.path}: is meant for upstream, so it can't require the fork-only {name}.")
        if missing := [other for other in earlier[name].requires if other not in patch.requires]:
            raise ForkError(f"{patch.path}: add {', '.join(missing)} to Requires, because {name} requires it.")
