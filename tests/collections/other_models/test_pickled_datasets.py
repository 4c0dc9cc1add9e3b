# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pickle
import random

import pytest

from tests.collections.other_models.corpus import data_set
from tests.collections.other_models.models import SYNTHESIS, build
from tests.collections.other_models.runs import checksum, run, trainer_for
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def first_batch(dataset, collate):
    import torch
    from torch.utils._pytree import tree_leaves

    random.seed(0)
    return checksum(one for one in tree_leaves(collate([dataset[0], dataset[1]])) if isinstance(one, torch.Tensor))


def batches_of_copies(sets):
    found = []
    for kind, data in sets:
        loader = build(kind, trainer_for(kind), train_ds=data)._train_dl
        copy = pickle.loads(pickle.dumps((loader.dataset, loader.collate_fn, loader.worker_init_fn)))
        if not kind.endswith('lhotse'):
            found.append((first_batch(*copy[:2]), first_batch(loader.dataset, loader.collate_fn)))
    return found


def test_pickled_datasets_give_the_same_batches(rows):
    sets = [(kind, data_set(kind, rows, True)) for kind in (*SYNTHESIS, 'masking', 'masking_lhotse')]
    for reference in ('same-speaker', 'ground-truth'):
        data = data_set('fastpitch', [row | {'speaker': 0} for row in rows], True)
        data['dataset']['sup_data_types'] += ['speaker_id', 'reference_audio']
        data['dataset']['reference_audio_type'] = reference
        sets.append(('fastpitch', data))
    for of_copy, of_original in run_ranks(1, batches_of_copies, sets)[0]:
        assert of_copy == of_original


def tokens_of_copies(dictionary):
    from nemo.collections.common.tokenizers.text_to_speech import tts_tokenizers
    from nemo.collections.tts.g2p.models.i18n_ipa import IpaG2p

    tokenizers = [
        tts_tokenizers.BaseCharsTokenizer('dore'),
        tts_tokenizers.IPATokenizer(IpaG2p(dictionary)),
        tts_tokenizers.EnglishPhonemesTokenizer(g2p=str.split),
    ]
    return [(pickle.loads(pickle.dumps(one))('do AA'), one('do AA')) for one in tokenizers]


def test_pickled_tokenizers_give_the_same_tokens():
    for of_copy, of_original in run_ranks(1, tokens_of_copies, {'DO': [['d', 'o']]})[0]:
        assert of_copy == of_original and of_copy


@pytest.mark.parametrize('kind', ['fastpitch', 'magpie'])
def test_spawned_worker_trains_as_a_forked_one(rows, kind):
    sets = (data_set(kind, rows[:4], True, num_workers=1, multiprocessing_context=how) for how in ('fork', 'spawn'))
    forked, spawned = (run_ranks(1, run, kind, data)[0] for data in sets)
    assert (spawned.error, spawned.steps, spawned.weights) == ('', 2, forked.weights)
