"""One patch: its description, its fields and its edits, as a file in patches/ and as a commit message."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from forklib import amendments, edits
from forklib.errors import ForkError

SEPARATOR = "---"
LAYERS = ("upstream", "proposals", "fork")  # a patch may require those of its own layer or an earlier one
# The author writes these at the end of the commit message.
_PULL_REQUEST_FIELDS = ("Repro", "Failure", "Bug", "Related", "Competes", "Change", "Usage", "Checked")
_PLACE_FIELDS = ("Folder", "Requires", "Budget", "Forwarded", "Fork-Only")
WRITTEN_FIELDS = ("Name", "Symptom", "Cause", *_PLACE_FIELDS, "Fails", *_PULL_REQUEST_FIELDS)
# `save` reads these off the commit.
DERIVED_FIELDS = ("Author", "Date", "Owns", "Wheel-Drops", "Wheel-Adds", "Wheel-Commands")
_SINGLE_FIELDS = ("Name", "Symptom", "Cause", "Author", "Date")

Fields = list[tuple[str, str]]


@dataclass(frozen=True)
class Reproduction:
    """Tests that fail without the patch, with a message that `symptom` matches."""

    selector: str
    symptom: re.Pattern[str]

    def selects(self, test_id: str) -> bool:
        return test_id == self.selector or test_id.startswith((f"{self.selector}::", f"{self.selector}["))


@dataclass
class Patch:
    subject: str
    body: str
    fields: Fields
    edits: list[edits.FileEdits]
    amendments: list[amendments.Amendment]

    def values(self, key: str) -> list[str]:
        """Every value of a field, each unfolded to one line."""
        return [re.sub(r"\s*\n\s*", " ", value) for name, value in self.fields if name == key]

    def blocks(self, key: str) -> list[str]:
        """Every value of a field, with its line breaks."""
        return [value.replace("\n ", "\n") for name, value in self.fields if name == key]

    def value(self, key: str) -> str:
        return self.values(key)[0]

    @property
    def name(self) -> str:
        return self.value("Name")

    @property
    def folder(self) -> str:
        return [*self.values("Folder"), "fork" if "not-needed" in self.values("Forwarded") else "proposals"][0]

    @property
    def layer(self) -> str:
        return self.folder.partition("/")[0]

    @property
    def path(self) -> str:
        return f"patches/{self.folder}/{self.name}.patch"

    @property
    def requires(self) -> list[str]:
        return [name for value in self.values("Requires") for name in re.findall(r"[^,\s]+", value)]

    @property
    def fork_only(self) -> bool:
        return self.layer == "fork"

    @property
    def owned(self) -> list[str]:
        return self.values("Owns")

    @property
    def our_files(self) -> list[str]:
        """The files that it adds, and those of an earlier patch that it amends."""
        return self.owned + [amendment.path for amendment in self.amendments]

    @property
    def changes_source(self) -> bool:
        return bool(self.edits) or len(self.our_files) > len(self.test_files)

    @property
    def modules(self) -> list[str]:
        return [path for path in self.owned if path.startswith("nemo/")]

    @property
    def test_files(self) -> list[str]:
        """Tests and their helpers."""
        return [path for path in self.our_files if path.startswith("tests/")]

    @property
    def test_modules(self) -> list[str]:
        return [path for path in self.test_files if PurePosixPath(path).match("test_*.py")]

    @property
    def reproductions(self) -> list[Reproduction]:
        found = []
        for value in self.values("Fails"):
            selector, _, pattern = value.partition(" with ")
            if not pattern or selector.split("::")[0] not in self.test_modules:
                raise ForkError(f"{self.path}: write 'Fails: {value}' as '<a test that the patch owns> with <regex>'.")
            try:
                found.append(Reproduction(selector, re.compile(pattern)))
            except re.error as error:
                raise ForkError(f"{self.path}: 'Fails: {value}' has a bad regular expression: {error}.") from None
        return found

    def message(self, keys: tuple[str, ...] = WRITTEN_FIELDS) -> str:
        trailers = "\n".join(f"{key}: {value}" for key, value in self.fields if key in keys)
        return "\n\n".join(filter(None, [self.subject, self.body, trailers])) + "\n"

    def text(self) -> str:
        lines = [SEPARATOR, *(line for file in self.edits for line in file.lines())]
        lines += [line for amendment in self.amendments for line in amendment.lines()]
        return self.message(WRITTEN_FIELDS + DERIVED_FIELDS) + "\n".join(lines) + "\n"


def from_file(text: str, source: str) -> Patch:
    message, separator, rest = text.partition(f"\n{SEPARATOR}\n")
    if not separator:
        raise ForkError(f"{source}: no '{SEPARATOR}' line after the description. Restore the file from git.")
    subject, body, fields = _split_message(message, WRITTEN_FIELDS + DERIVED_FIELDS, source)
    lines = rest.removesuffix("\n").split("\n") if rest else []
    first = message.count("\n") + 3
    count = next((number for number, line in enumerate(lines) if line.startswith("amends ")), len(lines))
    changes = edits.parse(lines[:count], source, first), amendments.parse(lines[count:], source, first + count)
    return _validated(Patch(subject, body, fields, *changes), source)


def from_commit(
    message: str, derived: Fields, file_edits: list[edits.FileEdits], amended: list[amendments.Amendment], source: str
) -> Patch:
    if re.search(r"^(---(\s|$)|diff -|Index: )", message, re.MULTILINE):
        raise ForkError(f"{source}: `git am` would cut the message at a line like '---' or 'diff -'. Indent it.")
    subject, body, fields = _split_message(message, WRITTEN_FIELDS, source)
    return _validated(Patch(subject, body, fields + derived, file_edits, amended), source)


def _split_message(message: str, keys: tuple[str, ...], source: str) -> tuple[str, str, Fields]:
    prose, _, trailers = message.strip().rpartition("\n\n")
    if not prose or not re.search(r"^Name: ", trailers, re.MULTILINE):
        raise ForkError(
            f"{source}: the message must end in a paragraph of fields, with Name, Symptom and Cause. "
            "Add them, or squash the commit into the patch that it belongs to."
        )
    fields = []
    for entry in re.split(r"\n(?![ \t])", trailers):
        key, _, value = entry.partition(": ")
        if key not in keys or not value.strip():
            raise ForkError(f"{source}: {entry[:60]!r} is not a field. Use 'Key: value' with {', '.join(keys)}.")
        fields.append((key, value))
    subject, _, body = prose.partition("\n\n")
    return subject, body, fields


def _validated(patch: Patch, source: str) -> Patch:
    for key in _SINGLE_FIELDS:
        if len(patch.values(key)) != 1:
            raise ForkError(f"{source}: needs exactly one '{key}:' field.")
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", patch.name):
        raise ForkError(f"{source}: the name {patch.name!r} must be lower-case words joined by hyphens.")
    if len(patch.values("Folder")) > 1 or not re.fullmatch(r"upstream/[a-z-]+|proposals|fork", patch.folder):
        raise ForkError(f"{source}: needs one 'Folder:' field, with upstream/<topic>, proposals or fork.")
    if "not-needed" in patch.values("Forwarded") and not patch.fork_only:
        raise ForkError(f"{source}: 'Forwarded: not-needed' goes only with 'Folder: fork'. Remove one of the two.")
    for path in patch.owned:
        if path not in patch.modules + patch.test_files or ".." in PurePosixPath(path).parts:
            raise ForkError(f"{source}: {path} is new, and a patch may add files only under nemo/ and tests/.")
    return patch
