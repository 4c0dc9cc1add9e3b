# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Storage that is away for a moment, and a broken installation, are nothing to skip an utterance for."""

import builtins
import errno
import io
import json
import os
import threading
from pathlib import Path

import pytest

from tests.collections.asr.bad_data.clips import LOADERS, SAMPLE_RATE, clip, data_set, good_clips, milliseconds
from tests.collections.asr.bad_data.runs import missing_rows, run, run_each
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
every_loader = pytest.mark.parametrize('loader', LOADERS)


@pytest.fixture
def mount(tmp_path):
    (tmp_path / 'mount').mkdir()
    return tmp_path / 'mount'


def run_through_an_outage(data, mount, seconds, leaves_mount_point=False, **settings):
    """The folder goes after the first step, and comes back after so many seconds."""
    from lightning.pytorch.callbacks import LambdaCallback

    away = mount.with_name('away')

    def unmount(trainer, *_):
        if trainer.global_step == 1:
            mount.rename(away)
            if leaves_mount_point:
                mount.mkdir()
            threading.Timer(seconds, away.rename, [mount]).start()

    return run(data, callbacks=[LambdaCallback(on_train_batch_end=unmount)], **settings)


@every_loader
def test_folder_that_comes_back_costs_no_utterance(mount, loader):
    good = good_clips(mount, 8)
    data = data_set(loader, mount, good, shards=8, batch_size=1, on_bad_sample='skip')
    [found] = run_ranks(1, run_through_an_outage, data, mount, 0.5)
    assert (found.lengths, found.report) == (milliseconds(good), []), found.error


@pytest.mark.parametrize('loader', ['plain', 'lhotse'])
def test_paths_relative_to_the_manifest_outlast_an_empty_mount_point(mount, loader):
    good = good_clips(mount, 6)
    rows = [row | {'audio_filepath': f'../{Path(row["audio_filepath"]).name}'} for row in good]
    data = data_set(loader, mount, rows, batch_size=1, on_bad_sample='skip')
    [found] = run_ranks(1, run_through_an_outage, data, mount, 0.5, leaves_mount_point=True)
    assert (found.lengths, found.report) == (milliseconds(good), []), found.error


@every_loader
def test_folder_that_stays_away_stops_the_run_with_the_cause(mount, loader):
    data = data_set(loader, mount, good_clips(mount, 8), 8, batch_size=1, on_bad_sample='skip', io_retry_seconds=0.2)
    [found] = run_ranks(1, run_through_an_outage, data, mount, 999)
    assert f"for 0.2 s: the folder '{mount}' is gone" in found.error and 'io_retry_seconds' in found.error
    assert not found.report


def test_row_in_a_folder_that_never_was_there_is_skipped(tmp_path):
    rows = good_clips(tmp_path, 1) + missing_rows(tmp_path / 'misspelt', 1)
    sets = [data_set(loader, tmp_path, rows, on_bad_sample='skip') for loader in ('plain', 'lhotse')]
    assert [found.named() for found in run_ranks(1, run_each, sets)[0]] == [['gone0']] * 2


def run_with_failing_reads(data, number, failures):
    """So many reads of a tar fail, after the first few."""
    real_open, reads = builtins.open, iter(range(10**6))

    class Failing(io.FileIO):
        def readinto(self, buffer):
            if 4 <= next(reads) < 4 + failures:
                raise OSError(number, os.strerror(number))
            return super().readinto(buffer)

    def failing_open(path, *args, **kwargs):
        return io.BufferedReader(Failing(path)) if str(path).endswith('.tar') else real_open(path, *args, **kwargs)

    builtins.open = failing_open
    return run(data)


@pytest.mark.parametrize('loader', ['tarred', 'lhotse-tarred'])
@pytest.mark.parametrize('number', [errno.ESTALE, errno.EIO], ids=errno.errorcode.get)
def test_shard_goes_on_where_a_read_failed(tmp_path, loader, number):
    good = good_clips(tmp_path, 8)
    [found] = run_ranks(
        1, run_with_failing_reads, data_set(loader, tmp_path, good, 2, on_bad_sample='skip'), number, 4
    )
    assert (found.lengths, found.report) == (milliseconds(good), []), found.error


def run_out_of_descriptors(data):
    import resource

    from lightning.pytorch.callbacks import LambdaCallback

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    callback = LambdaCallback(
        on_train_batch_end=lambda *_: resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1])),
        on_exception=lambda *_: resource.setrlimit(resource.RLIMIT_NOFILE, limits),
    )
    return run(data, callbacks=[callback])


@every_loader
def test_running_out_of_descriptors_is_raised_as_it_is(tmp_path, loader):
    data = data_set(loader, tmp_path, good_clips(tmp_path, 6), shards=6, batch_size=1, on_bad_sample='skip')
    [found] = run_ranks(1, run_out_of_descriptors, data)
    assert 'Too many open files' in found.error and 'mounted' not in found.error and not found.report


def run_without_programs(sets):
    os.environ['PATH'] = '/nowhere'
    return run_each(sets)


def test_missing_program_is_named(tmp_path):
    good = good_clips(tmp_path, 1)
    (tmp_path / 'talk.m4a').write_bytes(b'\0\0\0\x18ftypM4A ' + bytes(999))
    m4a = good[0] | {'audio_filepath': str(tmp_path / 'talk.m4a')}
    sets = [data_set('lhotse', tmp_path, [*good, m4a | rate]) for rate in ({}, {'sampling_rate': SAMPLE_RATE})]
    piped = data_set('tarred', tmp_path, good)
    piped['tarred_audio_filepaths'] = [f"pipe:fetch-shard {piped['tarred_audio_filepaths'].replace('{0..0}', '0')}"]
    sets = [data | {'on_bad_sample': 'skip'} for data in (*sets, piped)]
    for program, found in zip(
        ['ffmpeg', 'ffmpeg', 'fetch-shard'], run_ranks(1, run_without_programs, sets)[0], strict=True
    ):
        assert f'needs the program {program}' in found.error and not found.report


def run_with_a_decoder_that_needs_a_package(data):
    from nemo.collections.asr.parts.preprocessing.features import WaveformFeaturizer

    WaveformFeaturizer.process = lambda *_, **__: __import__('absent_decoder')
    return run(data)


def test_missing_package_is_raised_as_it_is(tmp_path):
    data = data_set('plain', tmp_path, good_clips(tmp_path, 2), on_bad_sample='skip')
    [found] = run_ranks(1, run_with_a_decoder_that_needs_a_package, data)
    assert (found.error, found.report) == ("ModuleNotFoundError: No module named 'absent_decoder'", [])


def run_while_a_file_arrives(data, path):
    from lightning.pytorch.callbacks import LambdaCallback

    return run(data, callbacks=[LambdaCallback(on_train_start=lambda *_: clip(path, 0.7))])


def assert_late_file_is_trained_on(tmp_path, **more):
    rows = good_clips(tmp_path, 1) + missing_rows(tmp_path, 1, duration=None)
    data = data_set('plain', tmp_path, rows, on_bad_sample='skip', min_duration=0.1, **more)
    [found] = run_ranks(1, run_while_a_file_arrives, data, tmp_path / 'gone0.wav')
    assert (found.lengths, found.report) == ([500, 700], []), found.error


def test_file_that_was_missing_at_load_time_is_trained_on(tmp_path):
    assert_late_file_is_trained_on(tmp_path)


def mix(tmp_path, *sources, **settings):
    manifests = [data_set('lhotse', tmp_path, rows)['manifest_filepath'] for rows in sources]
    return data_set('lhotse', tmp_path, [], on_bad_sample='skip', **settings) | {
        'manifest_filepath': [[one] for one in manifests]
    }


def run_and_delete(data, path):
    from lightning.pytorch.callbacks import LambdaCallback

    callback = LambdaCallback(on_train_batch_end=lambda *_: path.unlink(missing_ok=True))
    return run(data, callbacks=[callback], limit_train_batches=6)


def test_no_source_leaves_a_mix_unannounced(tmp_path, capsys):
    good, only = good_clips(tmp_path, 1), tmp_path / 'only.wav'
    data = mix(tmp_path, good, [clip(only, 1)])
    [emptied] = run_ranks(1, run_and_delete, data, only)
    assert f"{data['manifest_filepath'][1][0]}' no longer has a usable utterance" in emptied.error
    [never_usable] = run_ranks(1, run_and_delete, data, only)
    assert never_usable.steps == 6
    assert f"{data['manifest_filepath'][1][0]}' gives no utterance" in capsys.readouterr().out


def run_and_mount_late(data, mount):
    from lightning.pytorch.callbacks import LambdaCallback

    mount.rename(away := mount.with_name('away'))
    callback = LambdaCallback(on_fit_start=lambda *_: threading.Timer(1, away.rename, [mount]).start())
    return run(data, callbacks=[callback], limit_train_batches=4)


def test_source_whose_folder_comes_late_joins_the_mix(tmp_path, mount):
    data = mix(tmp_path, good_clips(tmp_path, 1), [clip(mount / 'late.wav', 1)])
    [found] = run_ranks(1, run_and_mount_late, data, mount)
    assert set(found.lengths) == {500, 1000}, found.error


@pytest.mark.parametrize('loader', ['tarred', 'lhotse-tarred'])
def test_damaged_shard_at_the_front_is_judged_against_the_whole_set(tmp_path, loader):
    data = data_set(loader, tmp_path, good_clips(tmp_path, 2), shards=2, batch_size=1, on_bad_sample='skip')
    manifest, errors = Path(data['manifest_filepath']), []
    first, second = map(json.loads, manifest.read_text().splitlines())
    manifest.with_name('audio_0.tar').unlink()
    for rest in 2000, 1900:
        lost = [first | {'audio_filepath': f'lost{n}.wav'} for n in range(101)]
        others = [second | {'audio_filepath': f'other{n}.wav'} for n in range(rest - 1)]
        manifest.write_text(''.join(json.dumps(row) + '\n' for row in [*lost, second, *others]))
        errors.append(run_ranks(1, run, data, max_steps=1)[0].error)
    assert errors[0] == '' and '101 utterances are bad' in errors[1]
