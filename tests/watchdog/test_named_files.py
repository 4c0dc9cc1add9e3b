# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.collections.asr.ranks.layouts import Corpus, fingerprint
from tests.collections.asr.ranks.models import build
from tests.multirank import processes
from tests.watchdog.jobs import Job, marks, run, supervised
from tests.watchdog.script import block_in_native_code, managed_trainer

pytestmark = marks
ABORT = {'stall_timeout': 3, 'stall_action': 'abort'}


@pytest.fixture(scope='module')
def corpus(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp('corpus'), 24)


def with_fifo(corpus, kind, fifo, workers=1):
    """A data set in which one file never gives a byte."""
    if kind == 'shard':
        data = corpus.tarred([8, 8], num_workers=workers)
        fifo = Path(data['tarred_audio_filepaths']).with_name('audio_1.tar')
        fifo.unlink()
    else:
        rows = [dict(row) for row in corpus.rows]
        rows[9]['audio_filepath'] = str(fifo)
        if kind == 'lhotse':  # or else the sampler opens it, for its header
            rows = [row | {'sampling_rate': corpus.plain(0)['sample_rate']} for row in rows]
        data = corpus.plain(rows, num_workers=workers, use_lhotse=kind != 'plain')
    os.mkfifo(fifo)
    return data, str(fifo)


def train(data, manager=None):
    trainer = managed_trainer(manager, limit_train_batches=6)
    trainer.fit(build('ctc', trainer, train_ds=data))


def kill_the_reader(data, fifo):
    job, writers = Job('alone', train, data), []

    def readers():
        with suppress(OSError):  # until there is a reader
            writers[:] = writers or [os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)]
        links = [link for pid in processes.descendants() for link in Path(f'/proc/{pid}/fd').glob('*')]
        return [int(link.parts[2]) for link in links if os.path.realpath(link) == os.path.realpath(fifo)]

    assert job.wait(readers, 120), job.log()
    os.kill(reader := readers()[0], signal.SIGKILL)
    return job.outcome(), reader


@pytest.mark.parametrize('kind, workers', [('plain', 2), ('lhotse', 1), ('shard', 1), ('plain', 0)])
def test_killed_reader_names_its_file(corpus, tmp_path, kind, workers):
    data, fifo = with_fifo(corpus, kind, tmp_path / 'being read.wav', workers)
    outcome, pid = supervised(kill_the_reader, data, fifo)
    who = rf'worker \(pid {pid}\) of rank 0 ' if workers else 'The rank itself'
    what = 'shard or manifest' if kind == 'shard' else 'reading'
    assert re.search(f'{who}.*{what} {re.escape(repr(fifo))}', outcome.log), 'the file is not named'
    assert outcome.log.count('A loader worker') == bool(workers)
    outcome.assert_failed_as_a_whole()


@pytest.mark.parametrize('kind, who', [('plain', 'Loader worker'), ('lhotse header', 'The rank itself')])
def test_stall_on_a_fifo_names_it(corpus, tmp_path, kind, who):
    data, fifo = with_fifo(corpus, kind, tmp_path / 'new\nline\x1b.wav')
    outcome = supervised(run, 'alone', train, data, ABORT)
    outcome.assert_failed_as_a_whole()
    for text in outcome.log, outcome.reports[0]:
        assert re.search(f'{who}.*reading {re.escape(repr(fifo))}', text)


def stall_in_a_batch(data):
    def stall(module, args, kwargs):
        if trainer.global_step == 2:
            print('prints:', *map(fingerprint, kwargs['input_signal']))
            block_in_native_code()

    trainer = managed_trainer(ABORT, limit_train_batches=6)
    model = build('ctc', trainer, train_ds=data)
    model.preprocessor.register_forward_pre_hook(stall, with_kwargs=True)
    trainer.fit(model)


@pytest.mark.parametrize('kind', ['plain', 'tarred', 'lhotse'])
def test_report_lists_the_batch_in_use_and_not_those_fetched_ahead(corpus, kind):
    import soundfile

    settings = {'num_workers': 2, 'shuffle': kind != 'tarred'}
    data = corpus.tarred([12, 12], **settings) if kind == 'tarred' else getattr(corpus, kind)(24, **settings)
    outcome = supervised(run, 'alone', stall_in_a_batch, data)
    names = {
        fingerprint(soundfile.read(path)[0]): path.name for path in (Path(r['audio_filepath']) for r in corpus.rows)
    }
    in_model = [names[int(number)] for number in re.search('prints: (.*)', outcome.log)[1].split()]
    listed = re.findall("'(.*?)'", re.search('took last: (.*)', outcome.reports[0])[1])
    assert sorted(Path(name).name for name in listed) == sorted(in_model)


CLAIM_MANY_SLOTS = """
import json, os
from nemo.watchdog.current_files.table import SIZE, Slot, all_notes
from nemo.watchdog.heartbeat import nameless_file

Slot(board := nameless_file(SIZE))
for number in range(140):
    if not os.fork():
        (slot := Slot(board)).begin_batch([f'{number}-\\xe9', *['x' * 100] * 1000])
        slot.end_batch(7)
        os._exit(0)
    os.wait()
assert all_notes(board)[0].owner.pid == os.getpid()
print(json.dumps([(names[0], names[-1]) for notes in all_notes(board) for names in notes.batches(7)]))
"""


def test_slots_of_ended_workers_are_reused_oldest_first():
    """Each epoch has new workers. This forks a new interpreter, since so many forks of a large process are slow."""
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path))
    batches = json.loads(subprocess.check_output([sys.executable, '-c', CLAIM_MANY_SLOTS], env=environment))
    assert sorted(batches) == sorted([f'{number}-é', '...'] for number in range(13, 140))
