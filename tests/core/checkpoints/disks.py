# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What can happen to a process that writes. Audit hooks can't be removed, so these are for ranks only."""

import errno
import os
import resource
import signal
import sys
import tempfile
from contextlib import contextmanager

_CHANGES = {'open', 'os.rename', 'os.remove', 'os.link', 'os.symlink', 'os.truncate'}


@contextmanager
def before_each_change(folder, action):
    """Calls `action(path)` before each change in the folder. `path` is None unless that file is about to be emptied.

    Renaming into the folder from the temporary one fails, as it does when they are on two file systems.
    """
    folder, active = os.path.abspath(folder), True

    def audit(event, arguments):
        nonlocal active
        if not active or event not in _CHANGES or (event == 'open' and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            return
        paths = [os.path.abspath(path) for path in arguments[:2] if isinstance(path, str | os.PathLike)]
        if not any(path.startswith(folder) for path in paths):
            return
        if event == 'os.rename' and os.path.dirname(paths[0]) == tempfile.gettempdir():
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        active = False
        try:
            action(paths[0] if event == 'open' and arguments[2] & os.O_TRUNC else None)
        finally:
            active = True

    sys.addaudithook(audit)
    try:
        yield
    finally:
        active = False


@contextmanager
def no_file_larger_than(size):
    """The kernel refuses to write further, in the middle of a file, as on a full disk."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
