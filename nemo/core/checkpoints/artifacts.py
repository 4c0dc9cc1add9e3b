# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the files, such as a tokenizer's, that a Lightning checkpoint's config names but doesn't hold.

After ``restore_from`` the config names them as members of a .nemo file, ``nemo:<random hex>_tokenizer.model``, without
saying which one. The name is unique and survives ``save_to``, so any .nemo file with such a member has the right file.
A tokenizer that was named by its folder is in any .nemo file whose config names that folder.
"""

import os
import re
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from omegaconf import OmegaConf, open_dict

from nemo.core.connectors.save_restore_connector import SaveRestoreConnector
from nemo.utils import logging
from nemo.utils.app_state import AppState

if TYPE_CHECKING:
    from nemo.core.classes.modelPT import ModelPT

__all__ = ['ArtifactSearch', 'located_artifact', 'searching_artifacts']


_IN_ARCHIVE = 'nemo:'
_UNIQUE_PREFIX = re.compile(r'^([0-9a-f]{32}_)+')


class ArtifactSearch:
    """The search for one checkpoint's files.

    Args:
        checkpoint: The .nemo files beside it are searched, unless ``source`` is given.
        source: A .nemo file, or a folder with the files.
        scratch: Where members of a .nemo file are unpacked.
    """

    def __init__(
        self, checkpoint: str | os.PathLike[str] | IO[bytes], source: str | os.PathLike[str] | None, scratch: str
    ) -> None:
        self.checkpoint, self.scratch = checkpoint, scratch
        self._source = None if source is None else Path(source).expanduser().resolve()
        if self._source is not None and not self._source.exists():
            raise FileNotFoundError(f"artifacts_from={source} doesn't exist. Pass a .nemo file or a folder.")
        self._archive: Path | None = None
        self._paths: dict[str, str | None] = {}

    def find_in_folder(self, key: str, name: str) -> str | None:
        """The file's path in the given folder. As after ``save_tokenizers``, each language has a subfolder."""
        if self._source is None or not self._source.is_dir():
            return None
        language = key.split('.')[2:-1] if key.startswith('tokenizer.langs.') else []
        for path in self._source / name, self._source.joinpath(*language, _UNIQUE_PREFIX.sub('', name)):
            if path.is_file():
                self._paths[key] = str(path)
                return str(path)
        return None

    def unpack(self, key: str, src: str) -> str | None:
        """Unpacks the file and gives its name, if a .nemo file has it. All come from one, as ``save_to`` needs."""
        for archive in self._archives():
            try:
                name = _name(src) if _UNIQUE_PREFIX.match(_name(src)) else _saved_as(archive, key, src)
                members = SaveRestoreConnector._filtered_tar_info(str(archive), partial(_is_named, name))
            except (tarfile.TarError, OSError, EOFError) as error:
                logging.warning(f"Can't look for {src} in {archive}: {error}")
                continue
            if members:
                logging.info(f"Taking {name} from {archive}.")
                SaveRestoreConnector._unpack_nemo_file(str(archive), self.scratch, members)
                self._archive = archive
                return name
        return None

    def record_in(self, model: 'ModelPT') -> None:
        """Notes where the files are, for ``save_to`` and ``save_tokenizers``."""
        if self._archive is not None:
            AppState().register_model_guid(model.model_guid, restoration_path=str(self._archive))
        for key, path in self._paths.items():
            if OmegaConf.select(model.cfg, key) is not None or key in getattr(model, 'artifacts', {}):
                with open_dict(model.cfg):
                    OmegaConf.update(model.cfg, key, path)

    def not_found(self, key: str, src: str) -> FileNotFoundError:
        """The error for a file that is nowhere. If the model does without it, its config won't name it."""
        self._paths[key] = None
        searched = self._source or "a .nemo file beside the checkpoint"
        origin = "the .nemo file that the run started from or saved, or " if str(src).startswith(_IN_ARCHIVE) else ""
        return FileNotFoundError(
            f"{self.checkpoint} needs the file {src} ({key}). A checkpoint doesn't hold it, and it isn't in "
            f"{searched}. Pass load_from_checkpoint(..., artifacts_from=PATH), where PATH is {origin}a folder with "
            f"{_UNIQUE_PREFIX.sub('', _name(src))}. A restored model's save_tokenizers() writes such a folder."
        )

    def _archives(self) -> list[Path]:
        if self._archive is not None:
            return [self._archive]
        if self._source is not None:
            return [self._source] if self._source.is_file() else []
        if isinstance(self.checkpoint, str | os.PathLike):
            return sorted(Path(self.checkpoint).absolute().parent.glob('*.nemo'))
        return []


# Lightning and the model's constructor stand between load_from_checkpoint() and register_artifact(), and pass on
# no argument of ours.
_search: ContextVar[ArtifactSearch | None] = ContextVar('artifact_search', default=None)


@contextmanager
def searching_artifacts(
    checkpoint: str | os.PathLike[str] | IO[bytes], source: str | os.PathLike[str] | None
) -> Iterator[ArtifactSearch]:
    """Has ``located_artifact`` look for this checkpoint's files."""
    state = AppState()
    with tempfile.TemporaryDirectory() as scratch:
        search = ArtifactSearch(checkpoint, source, scratch)
        token = _search.set(search)
        # The path of an earlier restore_from() would be taken for this model's.
        earlier, state.model_restore_path = state.model_restore_path, None
        try:
            yield search
        finally:
            state.model_restore_path = earlier
            _search.reset(token)


@contextmanager
def located_artifact(key: str, src: str, required: bool) -> Iterator[str]:
    """Gives the path to register for an artifact. It differs from ``src`` only while a checkpoint is being loaded."""
    search, state = _search.get(), AppState()
    if search is None or state.nemo_file_folder is not None:
        yield src
    elif path := search.find_in_folder(key, _name(src)):
        yield path
    elif os.path.exists(src) or os.path.exists(_name(src)):  # the connector also looks in the working directory
        yield src if os.path.exists(src) else _name(src)
    elif name := search.unpack(key, src):
        state.nemo_file_folder = search.scratch
        try:
            yield _IN_ARCHIVE + name
        finally:
            state.nemo_file_folder = None
    elif required:
        raise search.not_found(key, src)
    else:
        yield _name(src)


def _name(src: str) -> str:
    return os.path.basename(str(src).removeprefix(_IN_ARCHIVE))


def _is_named(name: str, path: str) -> bool:
    return Path(path).name == name


def _saved_as(archive: Path, key: str, src: str) -> str:
    """The member that holds a file of a tokenizer's folder, or else the file's own name."""
    with tarfile.open(archive) as tar:
        member = next((one for one in tar if _is_named('model_config.yaml', one.name)), None)
        file = member and tar.extractfile(member)
        config = OmegaConf.create(file.read().decode() if file else '')
    folder, saved = (
        OmegaConf.select(config, path, throw_on_resolution_failure=False)
        for path in (f"{key.rpartition('.')[0]}.dir", key)
    )
    parts = Path(folder).parts if isinstance(folder, str) else ()
    is_same_folder = parts and Path(src).parent.parts[-len(parts) :] == parts
    return _name(saved if is_same_folder and str(saved).startswith(_IN_ARCHIVE) else src)
