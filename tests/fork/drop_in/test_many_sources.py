"""What the fork spends on each source, and on each utterance of a tarred set."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.collections.asr.bad_data.clips import batches, data_set, good_clips
from tests.collections.asr.ranks.models import build
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def large_manifests(folder, count):
    data = data_set('lhotse-tarred', folder, good_clips(folder, 1), force_finite=False)
    text = json.dumps(json.loads(Path(data['manifest_filepath']).read_text()) | {'note': 'x' * 2**18}) + '\n'
    for n in range(count):
        (folder / f'{n}.json').write_text(text)
    manifests = [[str(folder / f'{n}.json')] for n in range(count)]
    return data | {
        'manifest_filepath': manifests,
        'tarred_audio_filepaths': [[data['tarred_audio_filepaths']]] * count,
    }


def descriptors_and_scans(data):
    scans, listdir = [], os.listdir
    os.listdir = lambda path='.': (path == '/proc' and scans.append(path)) or listdir(path)
    before = len(listdir('/proc/self/fd'))
    loader = build('ctc', train_ds=data).train_dataloader()
    return len(listdir('/proc/self/fd')) - before, len(scans), len(next(iter(loader))[0])


def test_descriptors_and_scans_of_proc_do_not_grow_with_the_sources(tmp_path):
    [(descriptors, scans, batch_size)] = run_ranks(1, descriptors_and_scans, large_manifests(tmp_path, 200))
    assert 0 < descriptors <= 32 and scans <= 32 and batch_size == 4


def load_beside_a_stopped_job(data):
    from nemo.collections.common.manifest import snapshot

    if not (other := os.fork()):
        snapshot._Copier.finish = lambda _: os.kill(os.getpid(), signal.SIGSTOP)
        build('ctc', train_ds=data)
    os.waitpid(other, os.WUNTRACED)
    return len(next(iter(build('ctc', train_ds=data).train_dataloader()))[0])


def test_stopped_job_that_was_reading_the_same_manifest_is_not_waited_for(tmp_path):
    assert run_ranks(1, load_beside_a_stopped_job, large_manifests(tmp_path, 1), patience=10) == [4]


def lookups_of_audio_names(data):
    loader, asked, stat = build('ctc', train_ds=data).train_dataloader(), [], os.stat
    os.stat = lambda path, **options: asked.append(str(path)) or stat(path, **options)
    return sum(len(batch[0]) for batch in loader), [path for path in asked if path.endswith('.wav')]


def test_tarred_training_asks_no_file_system_about_members(tmp_path):
    assert run_ranks(1, lookups_of_audio_names, data_set('tarred', tmp_path, good_clips(tmp_path, 6))) == [(6, [])]


def batch_sizes_without_a_world_size(data):
    from omegaconf import OmegaConf

    return [len(batch[0]) for batch in build('ctc')._setup_dataloader_from_config(OmegaConf.create(data))]


def test_loader_needs_no_world_size(tmp_path):
    data = data_set('lhotse', tmp_path, good_clips(tmp_path, 6), do_transcribe=True)
    assert run_ranks(1, batch_sizes_without_a_world_size, data) == [[4, 2]]


def batches_if_the_advice_fails(data):
    from nemo.collections.common.data.lhotse import buffer_memory

    buffer_memory.memory_limit = lambda: 1 / 0
    return len(batches(data))


def test_advice_that_fails_stops_nothing(tmp_path):
    assert run_ranks(1, batches_if_the_advice_fails, data_set('lhotse-tarred', tmp_path, good_clips(tmp_path, 6))) == [
        2
    ]
