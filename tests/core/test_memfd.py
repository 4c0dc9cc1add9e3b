# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import fcntl
import importlib.util
import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.unit, pytest.mark.skipif(sys.platform != 'linux', reason='memfd is Linux-only')]
GET_SEALS, NO_MORE_SEALS = 1034, 1


def test_needs_only_the_standard_library():
    assert importlib.util.find_spec('nemo.memfd'), 'no module makes a memfd'
    subprocess.run([sys.executable, '-c', 'import sys, nemo.memfd; assert "torch" not in sys.modules'], check=True)


@pytest.mark.parametrize('python_has_it', [True, False])
@pytest.mark.parametrize('sealable', [True, False])
def test_file_is_unnamed_and_not_inherited(monkeypatch, python_has_it, sealable):
    from nemo.memfd import new_memfd, write_at

    if not python_has_it:
        monkeypatch.delattr(os, 'memfd_create', raising=False)
    with open(descriptor := new_memfd('label', sealable), 'rb') as file:
        write_at(descriptor, b'abc', 2)
        assert file.read() == b'\0\0abc' and not os.get_inheritable(descriptor)
        assert os.readlink(f'/proc/self/fd/{descriptor}') == '/memfd:label (deleted)'
        assert fcntl.fcntl(descriptor, GET_SEALS) & NO_MORE_SEALS != sealable
