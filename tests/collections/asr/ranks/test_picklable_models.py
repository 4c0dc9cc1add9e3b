# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import copy
import pickle
import tarfile
import threading

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def pickled(model):
    return pickle.loads(pickle.dumps(model))


def score(model, data):
    trainer = build_trainer()
    model.set_trainer(trainer)
    model.setup_validation_data(copy.deepcopy(model.cfg.validation_ds))
    return trainer.validate(model, verbose=False)


def copy_after_training(kind, data, clone):
    """The model's metrics, its copy's, and its own again once its weights are gone."""
    trainer = build_trainer(limit_train_batches=1)
    model = build(kind, trainer, train_ds=data, validation_ds=data)
    trainer.fit(model)
    twin, before = clone(model), score(model, data)
    assert list(twin.state_dict()) == list(model.state_dict())
    for tensor in model.state_dict().values():
        tensor.zero_()
    return before, score(twin, data), score(model, data)


KINDS = ['ctc', 'interctc', 'citrinet', 'rnnt', 'hybrid', 'prompt', 'hybrid_prompt', 'canary']
KINDS += ['label', 'frame', 'sortformer', 'ssl']
KINDS += ['tdt', 'transformer']


@pytest.mark.parametrize(
    ('kind', 'clone'), [*((kind, pickled) for kind in KINDS), ('hybrid', copy.deepcopy), ('canary', copy.deepcopy)]
)
def test_copy_scores_with_its_own_weights(corpus, kind, clone):
    layout = {'frame': corpus.frames, 'sortformer': corpus.speakers, 'label': corpus.plain, 'ssl': corpus.plain}
    [(before, twin, emptied)] = run_ranks(1, copy_after_training, kind, layout.get(kind, corpus.lhotse)(8), clone)
    assert twin == before != emptied


def train_a_copy(data):
    import torch

    model = build('interctc')
    twin, weights = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    trainer = build_trainer(limit_val_batches=0)
    trainer.fit(twin, build('ctc', train_ds=data).train_dataloader())
    unchanged = [all(map(torch.equal, weights.values(), one.state_dict().values())) for one in (model, twin)]
    guids = model.model_guid != twin.model_guid, copy.copy(model).model_guid == model.model_guid
    return unchanged, guids, 'inter_ctc_loss_l0' in trainer.callback_metrics


def test_training_a_copy_leaves_the_original(corpus):
    assert run_ranks(1, train_a_copy, corpus.plain(4)) == [([True, False], (True, True), True)]


def archives_of_a_restored_model_and_its_copy():
    model = build('rnnt')
    model.save_to('first.nemo')
    restored = type(model).restore_from('first.nemo')
    contents = []
    for one in (restored, pickled(restored)):
        one.save_to('again.nemo')
        with tarfile.open('again.nemo') as archive:
            contents.append(sorted((member.name.split('_', 1)[-1], member.size) for member in archive))
    return contents


def test_copy_of_a_restored_model_saves_its_tokenizer():
    [(original, twin)] = run_ranks(1, archives_of_a_restored_model_and_its_copy)
    assert twin == original
    assert 'tokenizer.model' in dict(twin)


def transcribe_with_a_copy(kind, decoding, data, files):
    from omegaconf import OmegaConf

    model = build(kind, validation_ds=data).eval()
    model.change_decoding_strategy(OmegaConf.create(decoding))
    heard = [model.transcribe(files, verbose=False, return_hypotheses=True)]
    if computer := getattr(model.decoding.decoding, 'decoding_computer', None):
        computer.full_graph = threading.Lock()  # as unpicklable as a captured CUDA graph
    heard.append(pickled(model).transcribe(files, verbose=False, return_hypotheses=True))
    return [[(one.text, one.token_confidence) for one in hypotheses] for hypotheses in heard]


@pytest.mark.parametrize(
    ('kind', 'decoding'),
    [
        ('ctc', {'strategy': 'greedy', 'confidence_cfg': {'preserve_token_confidence': True, 'aggregation': 'mean'}}),
        ('ctc', {'strategy': 'beam_batch', 'beam': {'beam_size': 2}}),
        ('rnnt', {'strategy': 'greedy_batch'}),
        ('rnnt', {'strategy': 'malsd_batch', 'beam': {'beam_size': 2}}),
        ('rnnt', {'strategy': 'maes', 'beam': {'beam_size': 2}}),
    ],
    ids=lambda value: value['strategy'] if isinstance(value, dict) else value,
)
def test_decoding_strategies_pickle(corpus, kind, decoding):
    files = [corpus.rows[0]['audio_filepath']]
    [(original, twin)] = run_ranks(1, transcribe_with_a_copy, kind, decoding, corpus.plain(1), files)
    assert twin == original
