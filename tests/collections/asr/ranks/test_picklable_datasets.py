# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import multiprocessing
import pickle

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.runs import utterances
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def contents(batch):
    tensors = vars(batch).values() if hasattr(batch, '__dict__') else batch
    return utterances(batch), [tensor.tolist() for tensor in tensors if getattr(tensor, 'ndim', 0) in (1, 2)]


def same_as_under_fork(method, cases):
    """For each case: whether a worker gives the same batches, and how many."""
    multiprocessing.set_forkserver_preload(['nemo.collections.asr'])  # or each worker would import it
    results = {}
    for name, (kind, data) in cases.items():
        batches = []
        for start_method in ('fork', method):
            multiprocessing.set_start_method(start_method, force=True)
            model = build(kind, build_trainer(limit_train_batches=9), train_ds=data | {'num_workers': 1})
            batches.append([contents(batch) for batch in model.train_dataloader()])
        results[name] = batches[0] == batches[1], len(batches[0])
    return results


def test_spawned_worker_gives_the_batches_of_a_forked_one(corpus):
    assert run_ranks(1, same_as_under_fork, 'spawn', {'plain': ('ctc', corpus.plain(8))}) == [{'plain': (True, 2)}]


def test_every_kind_of_data_set_works_in_a_forkserver_worker(corpus):
    halves = [corpus.manifest(corpus.rows[start : start + 4]) for start in (0, 4)]
    concat = {'is_concat': True, 'concat_sampling_technique': 'round-robin', 'concat_shuffle': False}
    cases = {
        'tarred': ('ctc', corpus.tarred([4, 4])),
        'bucketed': ('ctc', corpus.bucketed([[4], [4]], 1, bucketing_batch_size=4, bucketing_strategy='fixed_order')),
        'concatenated': ('ctc', corpus.plain(0, **concat) | {'manifest_filepath': halves}),
        'lhotse': ('ctc', corpus.lhotse(8)),
        'lhotse-tarred': ('ctc', corpus.tarred([8], use_lhotse=True, force_finite=True)),
        'prompt': ('prompt', corpus.lhotse(8)),
        'canary': ('canary', corpus.lhotse(8)),
        'characters': ('ssl', corpus.plain(8)),
        'label': ('label', corpus.plain(8)),
        'label-tarred': ('label', corpus.tarred([4, 4])),
        'frame': ('frame', corpus.frames(8)),
        'sortformer': ('sortformer', corpus.speakers(8)),
    }
    # When the collector takes a loader with persistent workers, torch waits 5 s for them.
    assert run_ranks(1, same_as_under_fork, 'forkserver', cases, patience=15) == [dict.fromkeys(cases, (True, 2))]


def copy_changes_audio(name, options, path):
    from nemo.collections.asr.parts.preprocessing.perturb import process_augmentations
    from nemo.collections.asr.parts.preprocessing.segment import AudioSegment

    augmentor = process_augmentations({name: {'prob': 1.0, **options}})
    augmentor.perturb(AudioSegment.from_file(path))  # so that its reader is under way
    audio = AudioSegment.from_file(path)
    pickle.loads(pickle.dumps(augmentor)).perturb(audio)
    return audio != AudioSegment.from_file(path)


@pytest.mark.parametrize('tarred', [False, True])
@pytest.mark.parametrize('name', ['noise', 'noise_norm', 'impulse'])
def test_augmentor_that_reads_recordings_pickles(corpus, name, tarred):
    data = corpus.tarred([2, 2], start=1) if tarred else corpus.plain(corpus.rows[1:5])
    options = {'manifest_path': data['manifest_filepath'], 'audio_tar_filepaths': data.get('tarred_audio_filepaths')}
    assert run_ranks(1, copy_changes_audio, name, options, corpus.rows[0]['audio_filepath']) == [True]


def vocabularies(kind):
    tokenizer = build(kind).tokenizer
    both = tokenizer, pickle.loads(pickle.dumps(tokenizer))
    return [(one.tokenizer.get_vocab(), one.tokenizer.vocab_size, one.ids_to_text([3, 4])) for one in both]


@pytest.mark.parametrize('kind', ['ctc', 'canary'])
def test_pickled_tokenizer_keeps_its_vocabulary(kind):
    [(original, copy)] = run_ranks(1, vocabularies, kind)
    assert copy == original


def tokens_of_two_languages(manifest):
    from nemo.collections.asr.data.audio_to_text import AudioToBPEDataset
    from nemo.collections.common.tokenizers import AggregateTokenizer

    single = build('ctc').tokenizer
    tokenizer = AggregateTokenizer({'en': single, 'de': single})
    dataset = AudioToBPEDataset(manifest, tokenizer, 8000, use_start_end_token=False)
    tokens = [item[2].tolist() for item in pickle.loads(pickle.dumps(dataset))]
    return tokens, tokenizer.text_to_ids('do', 'en'), tokenizer.text_to_ids('re', 'de')


def test_aggregate_tokenizer_takes_a_language_or_spans(corpus):
    spans = [{'str': 'do', 'lang': 'en'}, {'str': 're', 'lang': 'de'}]
    rows = [corpus.rows[0] | {'text': 're', 'lang': 'de'}, corpus.rows[1] | {'text': spans}]
    [(tokens, do, re)] = run_ranks(1, tokens_of_two_languages, corpus.manifest(rows))
    assert tokens == [re, do + re]
