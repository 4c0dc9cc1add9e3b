# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json
import re
from pathlib import Path

import pytest

from tests.collections.asr.ranks.layouts import Corpus
from tests.doctor.calls import assert_offers, doctor
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


@pytest.fixture(scope='module')
def corpus(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp('corpus'))


def call(folder, *arguments, trainer=None, **sections):
    recipe = folder / f'{len(list(folder.iterdir()))}.yaml'
    recipe.write_text(json.dumps({'trainer': {'devices': 2, **(trainer or {})}, 'model': sections}))
    return ['config', recipe, '--json', *arguments]


def test_command_exists():
    assert_offers('config')


def count_batches(sets):
    from lightning.pytorch import Trainer

    from nemo.collections.common.data.shard_shares import shard_lists
    from tests.collections.asr.ranks.models import build

    counts = []
    for data in sets:
        trainer = Trainer(accelerator='cpu', devices=2, strategy='ddp', logger=False, enable_checkpointing=False)
        trainer.strategy.set_world_ranks()
        loader = build('ctc', trainer, train_ds=data).train_dataloader()
        for shards in shard_lists(loader.dataset):
            shards.take_all()
        counts.append(sum(1 for _ in loader))
    return counts


def test_batches_are_those_that_the_ranks_get(corpus, tmp_path):
    sets = [
        corpus.tarred([9, 2, 5, 7, 3], num_workers=2),
        corpus.tarred([5, 5, 5, 5], too_long=[1], drop_last=True),
        corpus.bucketed([[3, 3], [6, 1, 4]]),
        corpus.bucketed([[3, 3], [6, 1, 4]], 1, bucketing_batch_size=[2, 3], bucketing_weights=[2, 1]),
        corpus.plain(19, use_semi_sorted_batching=True, drop_last=False),
        corpus.lhotse(24),
    ]
    answers = doctor(*(call(tmp_path, train_ds=data) for data in sets))
    loaders = [answer.json['loaders'][0] for answer in answers]
    assert [tuple(loader['batches']) for loader in loaders] == list(
        zip(*run_ranks(2, count_batches, sets), strict=True)
    )
    assert loaders[0]['shards'] == [3, 2]


def test_ranks_evaluation_sets_and_idle_ranks(corpus, tmp_path):
    plain, few, sharded, gone = doctor(
        call(tmp_path, '--num-nodes', 2, train_ds=corpus.plain(17), validation_ds=corpus.several(9, 20)),
        call(tmp_path, '--devices', 4, train_ds=corpus.tarred([4, 4, 4])),
        call(tmp_path, train_ds=corpus.tarred([8, 8], shard_manifests=True, num_workers=2)),
        call(tmp_path, 'model.train_ds.tarred_audio_filepaths=gone.tar', train_ds=corpus.tarred([4])),
    )
    assert [loader['batches'] for loader in plain.json['loaders']] == [[2] * 4, [1, 1, 1, 0], [2, 1, 1, 1]]
    assert [answer.status for answer in (plain, few, sharded, gone)] == [0, 1, 0, 1]
    assert '25%' in few.found()[0]['cause'] and '1 of 4 get no shard' in few.found()[0]['cause']
    assert sharded.json['loaders'][0]['batches'] == [2, 2] and 'num_workers=1' in sharded.found('note')[0]['fix']
    assert 'missing, the first being gone.tar' in gone.found()[-1]['cause']


def test_unread_keys_get_the_nearest_real_one(corpus, tmp_path):
    classic = corpus.plain(4, num_worker=2, batch_duration=60, use_bucketing=False, mine=1, tarred_audio_filepaths='a')
    lhotse = corpus.lhotse(4, shuffle_n=9, trim_silence=False)
    sections = {'train_ds': classic, 'validation_ds': lhotse, 'other': '${model.train_ds.mine}'}
    (answer,) = doctor(call(tmp_path, '+model.validation_ds.max_durtion=3', **sections))
    assert [fault['where'] for fault in answer.found()] == ['model.train_ds.tarred_audio_filepaths']
    assert {note['where'].removeprefix('model.'): note['nearest'] for note in answer.found('note')} == {
        'train_ds.num_worker': 'num_workers',
        'train_ds.batch_duration': None,
        'train_ds.use_bucketing': None,
        'validation_ds.trim_silence': None,
        'validation_ds.shuffle_n': 'shuffle_buffer_size',
        'validation_ds.max_durtion': 'max_duration',
    }


def test_what_the_job_supplies_is_no_fault(corpus, tmp_path):
    from_hydra = corpus.plain(4)
    from_hydra['manifest_filepath'] = '${hydra:runtime.cwd}/' + '../' * 20 + from_hydra['manifest_filepath']
    del from_hydra['sample_rate']
    by_tokens = corpus.lhotse(4, None, use_multimodal_sampling=True, batch_tokens=100)
    (answer,) = doctor(call(tmp_path, train_ds=from_hydra, validation_ds=by_tokens))
    assert answer.found() == [] and [loader['batches'] for loader in answer.json['loaders']] == [[1, 1], None]


def listed_keys():
    import nemo
    from nemo.doctor.config.keys import CLASSIC

    return Path(nemo.__file__).parent, CLASSIC


def test_listed_keys_are_those_in_the_source():
    ((package, listed),) = run_ranks(1, listed_keys)
    data = package / 'collections/asr/data'
    builders = [data / 'audio_to_text_dataset.py', data / 'audio_to_label_dataset.py']
    builders.append(package / 'collections/asr/parts/utils/asr_batching.py')
    read = {key for file in builders for key in re.findall(r'''\bconfig(?:\.get\(|\[)['"](\w+)''', file.read_text())}
    assert len(read) > 40 and read <= listed
    folders = 'collections/asr', 'collections/common/data', 'core/classes', 'core/loops'
    files = [package / 'utils/model_utils.py', *(file for name in folders for file in (package / name).rglob('*.py'))]
    assert listed <= set(re.findall(r'''['".](\w+)''', ''.join(file.read_text() for file in files)))


def test_tarred_lhotse_and_memory(corpus, tmp_path):
    data = corpus.tarred([8, 8], use_lhotse=True, num_workers=2)
    shuffled, limited = data | {'shuffle': True}, {'limit_train_batches': 5}
    bad, roomy, tight, spawned = doctor(
        call(tmp_path, train_ds=data),
        call(tmp_path, '--node-memory', 99, trainer=limited, train_ds=shuffled),
        call(tmp_path, '--node-memory', 1, trainer=limited, train_ds=shuffled),
        call(tmp_path, trainer=limited | {'strategy': 'ddp_spawn'}, train_ds=shuffled),
    )
    assert [fault['fix'][:22] for fault in bad.found()] == ['Set shuffle=true and s', 'Set trainer.limit_trai']
    memory, shard = roomy.json['node_memory_bytes'], Path(data['tarred_audio_filepaths']).with_name('audio_0.tar')
    assert roomy.status == 0 and memory['buffers'] == 4 * 10000 * shard.stat().st_size / 8
    assert 1.3 < memory['manifests'] / Path(data['manifest_filepath']).stat().st_size < 3
    assert 'shuffle_buffer_size=' in tight.found()[0]['fix'] and tight.found()[1]['where'] == 'host memory'
    assert spawned.json['node_memory_bytes']['processes'] > 2 * memory['processes']


def test_what_would_end_the_job_is_a_fault_and_a_wrong_call_is_not(corpus, tmp_path):
    (tmp_path / 'broken.yaml').write_text('a: [')
    faults = [
        corpus.plain(4) | {'manifest_filepath': '???'},
        corpus.plain(4) | {'manifest_filepath': 'gone\x1b.json'},
        corpus.plain(4, num_workers=1, prefetch_factor=0),
        corpus.plain(4, on_bad_sample='ignore'),
        corpus.plain(4, drop_last=True),
        corpus.plain(4, augmentor={'whitenoise': {'prob': 1}}),
    ]
    wrong = [['config', tmp_path / name] for name in ('gone.yaml', 'broken.yaml')]
    wrong += [call(tmp_path, *words, train_ds={}) for words in (['no.such=1'], ['--devices', 0])] + [call(tmp_path)]
    as_text = ([word for word in call(tmp_path, train_ds=data) if word != '--json'] for data in faults)
    answers = doctor(*as_text, *wrong)
    assert [answer.status for answer in answers] == [1] * 6 + [2] * 5
    words = (
        'model.train_ds.manifest_filepath=',
        r'gone\x1b.json',
        'prefetch_factor=0',
        'ignore',
        'whole batch',
        'perturbation',
    )
    assert all(word in answer.out and '\x1b' not in answer.out for word, answer in zip(words, answers, strict=False))
