# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Replaces a file so that a kill or a full disk leaves the old one or the new one, and never a piece."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nemo.utils import logging

PARTIAL_SUFFIX = '.partial'
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives the path to write to. If the block succeeds, that file takes the place of ``path``."""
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
        with naming_failures(target):
            yield partial
            flush(partial)
            put_in_place(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def partial_path(target: Path) -> Path:
    """A new name beside the target, since only a rename within one file system is atomic."""
    return target.with_name(f'.nemo-{uuid.uuid4().hex}{PARTIAL_SUFFIX}')


def remove_partial_files(folder: Path) -> None:
    """Removes what killed processes were writing."""
    for path in folder.rglob(f'.nemo-*{PARTIAL_SUFFIX}'):
        path.unlink(missing_ok=True)


@contextmanager
def naming_failures(target: Path) -> Iterator[None]:
    """A failed write names no file, or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"Could not save {target}: {error.strerror}") from error


def flush(path: Path) -> None:
    """Waits for the disk. A network file system may report only now that it is full."""
    with path.open('rb+') as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise


def put_in_place(source: Path, target: Path) -> None:
    """Renames, keeping the permissions of the file that is replaced."""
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


def saves_whole_nemo_file(model: object) -> bool:
    """Whether the model's ``save_to`` is known to go through ``replacing``. An override may write in any way."""
    from nemo.core.classes.modelPT import ModelPT  # which imports this module
    from nemo.core.connectors.save_restore_connector import SaveRestoreConnector

    connector = type(getattr(model, '_save_restore_connector', None))
    return getattr(type(model), 'save_to', None) is ModelPT.save_to and all(
        getattr(connector, name, None) is getattr(SaveRestoreConnector, name)
        for name in ('save_to', '_make_nemo_file_from_folder')
    )
