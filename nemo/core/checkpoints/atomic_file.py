# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Writes a file atomically: a kill or a full disk leaves the old file or the new one, never a part."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nemo.utils import logging

__all__ = [
    'PARTIAL_SUFFIX',
    'atomic_write',
    'flush',
    'has_atomic_save_to',
    'move_into_place',
    'name_file_in_errors',
    'partial_path',
    'remove_partial_files',
]


PARTIAL_SUFFIX = '.partial'
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path to write to. If the block succeeds, that file takes the place of ``path``."""
    target = Path(os.path.realpath(path))
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        yield target  # a pipe or a device is written as it is, and a protected file must refuse
        return
    if target.exists() and not os.access(target.parent, os.W_OK):
        logging.warning(f"Overwriting {target} in place, as its folder is read-only. An interruption would spoil it.")
        yield target
        return
    partial = partial_path(target)
    try:
        with name_file_in_errors(target):
            yield partial
            flush(partial)
            move_into_place(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def partial_path(target: Path) -> Path:
    """A temporary name beside the target, since only a rename within one file system is atomic."""
    return target.with_name(f'.nemo-{uuid.uuid4().hex}{PARTIAL_SUFFIX}')


def remove_partial_files(folder: Path) -> None:
    """Removes the temporary files that killed processes left under the folder."""
    for path in folder.rglob(f'.nemo-*{PARTIAL_SUFFIX}'):
        path.unlink(missing_ok=True)


@contextmanager
def name_file_in_errors(target: Path) -> Iterator[None]:
    """Puts the target's path into an ``OSError``, which would name no file or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"Could not save {target}: {error.strerror}") from error


def flush(path: Path) -> None:
    """Syncs the file to disk. A network file system may report only now that it is full."""
    with path.open('rb+') as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise


def move_into_place(source: Path, target: Path) -> None:
    """Renames ``source`` to ``target``, keeping the permissions of the file that is replaced."""
    with suppress(OSError):  # there is none, or the file system has no permissions
        shutil.copymode(target, source)
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EPERM, *_UNSUPPORTED):  # as for a file mounted into a container
            raise
        logging.warning(f"Overwriting {target} in place ({error.strerror}). An interruption would spoil it.")
        shutil.copyfile(source, target)
        source.unlink()


def has_atomic_save_to(model: object) -> bool:
    """Whether the model's ``save_to`` is known to go through ``atomic_write``. An override may write in any way."""
    from nemo.core.classes.modelPT import ModelPT  # which imports this module
    from nemo.core.connectors.save_restore_connector import SaveRestoreConnector

    connector = type(getattr(model, '_save_restore_connector', None))
    return getattr(type(model), 'save_to', None) is ModelPT.save_to and all(
        getattr(connector, name, None) is getattr(SaveRestoreConnector, name)
        for name in ('save_to', '_make_nemo_file_from_folder')
    )
