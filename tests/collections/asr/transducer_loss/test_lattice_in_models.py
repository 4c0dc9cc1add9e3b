# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest
import torch

from tests.collections.asr import tone_corpus
from tests.collections.asr.tiny_models import build_model, build_trainer, lhotse_set
from tests.collections.asr.transducer_loss.backends import needs_linux
from tests.multirank import run_ranks

pytestmark = [pytest.mark.integration, needs_linux]

USUAL_NAMES = {'tdt': 'tdt', 'multiblank': 'multiblank_rnnt'}


def fit_and_save(kind, manifest, **config):
    from nemo.collections.asr.models import EncDecRNNTBPEModel

    trainer = build_trainer(max_epochs=2)
    data = lhotse_set(manifest, batch_size=4)
    model = build_model(kind, trainer, train_ds=data, validation_ds=data, **config)
    first = trainer.validate(model)[0]['val_loss']
    trainer.fit(model)
    trainer.save_checkpoint('model.ckpt')
    model.save_to('model.nemo')
    trainer.strategy.barrier()
    checkpoint = torch.load('model.ckpt', weights_only=False)['hyper_parameters']['cfg']
    restored = EncDecRNNTBPEModel.restore_from('model.nemo')
    return {
        'losses': (first, trainer.callback_metrics['val_loss'].item()),
        'saved names': {checkpoint['loss']['loss_name'], restored.cfg.loss.loss_name},
        'restored class': type(restored.loss._loss).__name__,
    }


@pytest.fixture(scope='module')
def manifest(tmp_path_factory):
    return tone_corpus.write_manifest(tmp_path_factory.mktemp('corpus') / 'set.json', tone_corpus.random_texts(8, 0))


@pytest.mark.parametrize('kind', ['tdt', 'multiblank'])
def test_model_trains_on_two_cpu_ranks(kind, manifest):
    for run in run_ranks(2, fit_and_save, kind, manifest, optim={'lr': 0.02}):
        before, after = run['losses']
        assert after < before


@pytest.mark.parametrize('kind', ['rnnt', 'tdt', 'multiblank', 'sampled', 'hybrid', 'prompt'])
def test_name_alone_switches_a_recipe_over_and_is_saved_as_a_usual_name(kind, manifest):
    (usual,) = run_ranks(1, fit_and_save, kind, manifest)
    (switched,) = run_ranks(1, fit_and_save, kind, manifest, loss={'loss_name': 'lattice'})
    assert switched['losses'] == usual['losses']
    assert switched['restored class'] == 'LatticeLoss'
    assert switched['saved names'] == {USUAL_NAMES.get(kind, 'warprnnt_numba')}


def describe(kind, **config):
    model = build_model(kind, **config)
    loss = model.loss._loss
    return loss.blank - model.tokenizer.vocab_size, loss.sigma, loss.durations, list(model.decoding.durations)


def test_lattice_kwargs_override_the_usual_ones():
    loss = {'loss_name': 'lattice', 'lattice_kwargs': {'durations': [0, 1, 3]}}
    assert run_ranks(1, describe, 'tdt', loss=loss) == [(0, 0.02, [0, 1, 3], [0, 1, 3])]


def refuse(kind, **config):
    with pytest.raises(ValueError) as raised:
        build_model(kind, **config)
    return str(raised.value)


@pytest.mark.parametrize('extra_outputs, kwargs', [(3, {}), (0, {'durations': [0, 1]}), (3, {'durations': [0, 1]})])
def test_joint_and_durations_must_agree(extra_outputs, kwargs):
    loss = {'loss_name': 'lattice', 'lattice_kwargs': kwargs}
    (message,) = run_ranks(1, refuse, 'rnnt', joint={'num_extra_outputs': extra_outputs}, loss=loss)
    assert f'num_extra_outputs={extra_outputs}' in message and 'loss.lattice_kwargs.durations' in message
