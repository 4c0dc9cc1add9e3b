# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import signal
import stat
from pathlib import Path

import pytest

from tests.core.checkpoints.disks import before_each_change, no_file_larger_than
from tests.core.checkpoints.jobs import files, run_job, step_in_nemo
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def save(path, steps):
    from tests.core.checkpoints.counter import Counter

    model = Counter({})
    model.steps.data.fill_(steps)
    model.save_to(path)


def overwrite_on_a_full_disk():
    save('model.nemo', 1)
    before = Path('model.nemo').read_bytes()
    with no_file_larger_than(len(before) // 2), pytest.raises(OSError) as failure:
        save('model.nemo', 2)
    assert Path('model.nemo').read_bytes() == before, 'the previous file is spoilt'
    assert os.listdir() == ['model.nemo']
    return str(failure.value)


def test_full_disk_leaves_the_previous_file():
    [message] = run_ranks(1, overwrite_on_a_full_disk)
    assert 'model.nemo' in message


def overwrite_until_killed():
    save('model.nemo', 1)
    if not (child := os.fork()):
        with no_file_larger_than(os.path.getsize('model.nemo') // 2):
            signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
            save('model.nemo', 2)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), step_in_nemo('model.nemo')


def test_kill_in_mid_write_leaves_the_previous_file():
    assert run_ranks(1, overwrite_until_killed) == [(-signal.SIGKILL, 1)]


def overwrite_through_a_link():
    save('model.nemo', 1)
    os.chmod('model.nemo', 0o640)
    os.symlink('model.nemo', 'link.nemo')
    save('link.nemo', 2)
    return os.path.islink('link.nemo'), stat.S_IMODE(os.stat('model.nemo').st_mode), step_in_nemo('model.nemo')


def test_links_and_permissions_stay():
    assert run_ranks(1, overwrite_through_a_link) == [(True, 0o640, 2)]


def watch_a_run():
    present = []
    with before_each_change(
        'run/checkpoints', lambda _: present.append(Path('run/checkpoints/default.nemo').exists())
    ):
        run_job(saving={'always_save_nemo': True})
    return present, [name for name in files() if not name.endswith('.ckpt')]


def test_a_runs_file_never_goes_missing():
    [(present, others)] = run_ranks(1, watch_a_run)
    assert all(present[present.index(True) :]), 'the file was moved away'
    assert others == ['default.nemo']
