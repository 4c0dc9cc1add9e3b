# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Who holds a manifest's text, and who may."""

import gc
import multiprocessing
import os
import pickle
import resource
import signal
import socket
import time
from multiprocessing.context import set_spawning_popen
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.collections.asr.bad_data.clips import clip, data_set
from tests.collections.asr.memory.manifests import collection, held_snapshots, large_manifest, logged_warnings
from tests.collections.asr.ranks.models import build
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
FORK = multiprocessing.get_context('fork')
NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason='has to act as a second user')
kept = []


@pytest.fixture
def manifest(tmp_path):
    return large_manifest(tmp_path / 'rows.json')


def load_and_keep(manifest):
    kept.append(collection(manifest, max_duration=1 + int(os.environ['RANK'])))
    return held_snapshots()


def test_ranks_without_a_process_group_share_one_copy(manifest):
    first, *others = run_ranks(3, load_and_keep, manifest)
    assert len(first) == 1
    assert others == [first, first]


def load_across_a_rewrite(manifest):
    before, status = collection(manifest), os.stat(manifest)
    with open(manifest, 'r+') as file:
        file.write('{"audio_filepath": "XX')
    os.utime(manifest, ns=(status.st_atime_ns, status.st_mtime_ns))
    files = before[0].audio_file, collection(manifest)[0].audio_file
    del before
    gc.collect()
    return files, held_snapshots()


def test_a_rewrite_with_the_same_size_and_time_is_seen_and_nothing_is_left(manifest):
    assert run_ranks(1, load_across_a_rewrite, manifest) == [(('u0.wav', 'XX.wav'), set())]


def half_write(name, started):
    from nemo.core.shared_memory.buffers import SharedBytesWriter
    from nemo.core.shared_memory.per_node import once_per_node

    def make():
        writer = SharedBytesWriter(name)
        writer.write(b'x' * 2**20)
        started.set()
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGKILL)

    once_per_node(name, make, bool)


def own_bytes(name):
    from nemo.core.shared_memory.buffers import PrivateBytes
    from nemo.core.shared_memory.per_node import once_per_node

    return once_per_node(name, lambda: PrivateBytes(b'own'), bool).read(0, 3)


def wait_for_a_maker_that_is_killed(name):
    FORK.Process(target=half_write, args=(name, started := FORK.Event())).start()
    started.wait()
    return own_bytes(name)


def test_a_killed_maker_blocks_nobody(tmp_path):
    assert run_ranks(1, wait_for_a_maker_that_is_killed, f'test-{os.getpid()}') == [b'own']


def plant(name, user, sealed, started):
    from nemo.core.shared_memory.buffers import SharedBytesWriter

    writer = SharedBytesWriter(name)
    writer.write(b'x' * 2**20)
    os.fchown(writer._file.fileno(), user, -1)
    kept.append(writer.finish() if sealed else writer)
    started.set()
    signal.pause()


def beside_planted_bytes(name, user, sealed):
    FORK.Process(target=plant, args=(name, user, sealed, started := FORK.Event())).start()
    started.wait()
    return own_bytes(name)


@pytest.mark.parametrize(
    'user, sealed, found',
    [
        (os.geteuid(), True, b'xxx'),
        (os.geteuid(), False, b'own'),
        pytest.param(NOBODY, True, b'own', marks=needs_root),
    ],
)
def test_only_the_users_own_finished_bytes_are_taken(user, sealed, found):
    assert run_ranks(1, beside_planted_bytes, f'test-{os.getpid()}', user, sealed) == [found]


def be_a_stranger(name, link, answers):
    os.setuid(NOBODY)
    lock = socket.socket(socket.AF_UNIX)
    lock.bind(f'\0{name}-0')
    lock.listen()
    answers.put(os.access(link, os.R_OK))
    signal.pause()


def beside_a_stranger(manifest, name):
    kept.append(collection(manifest))
    links = (link for link in Path(f'/proc/{os.getpid()}/fd').iterdir() if link.exists())
    [link] = (link for link in links if link.stat().st_ino in held_snapshots())
    with pytest.raises(PermissionError), open(link, 'r+b', buffering=0) as file:
        file.write(b'x')
    FORK.Process(target=be_a_stranger, args=(name, link, answers := FORK.SimpleQueue())).start()
    return answers.get(), own_bytes(name)


@needs_root
def test_another_user_can_neither_read_nor_block(manifest):
    assert run_ranks(1, beside_a_stranger, manifest, f'test-{os.getpid()}') == [(False, b'own')]


def load_twice_under(limit, value, manifest):
    expected, warnings = collection(manifest)[-1], logged_warnings()
    gc.collect()
    while limit == resource.RLIMIT_NOFILE and os.dup(0) < value // 2:
        pass
    resource.setrlimit(limit, (value, resource.getrlimit(limit)[1]))
    made = [collection(manifest) for _ in range(2)]
    return [one[-1] == expected for one in made], held_snapshots(), warnings


@pytest.mark.parametrize('limit, value', [(resource.RLIMIT_FSIZE, 400_000), (resource.RLIMIT_NOFILE, 200)])
def test_private_memory_stands_in_with_one_warning(manifest, limit, value):
    [(same, shared, warnings)] = run_ranks(1, load_twice_under, limit, value, manifest)
    assert (same, shared) == ([True, True], set())
    assert ['holds its own copy' in warning for warning in warnings] == [True]


def hand_over(data):
    """What a spawned worker is sent. tests/collections/asr/ranks starts real ones."""
    dataset = build('ctc', train_ds=data).train_dataloader().dataset
    dataset = getattr(dataset, 'datasets', [dataset])[0]
    set_spawning_popen(SimpleNamespace())
    sent = pickle.dumps(dataset)
    set_spawning_popen(None)
    entries = (one.manifest_processor.collection[-1] for one in (dataset, pickle.loads(sent)))
    return len(sent), len(set(map(repr, entries)))


@pytest.mark.parametrize('loader', ['plain', 'tarred'])
def test_a_spawned_worker_is_sent_no_copy(tmp_path, loader):
    data = data_set(loader, tmp_path, [clip(tmp_path / 'u0.wav', 1)])
    sizes = []
    for rows in (25_000, 50_000):
        large_manifest(data['manifest_filepath'], rows)
        [(size, versions)] = run_ranks(1, hand_over, data)
        assert versions == 1
        sizes.append(size)
    assert sizes[1] - sizes[0] < 25_000
