# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Tiles in whole models, under a Trainer."""

import pytest
import torch

from tests.collections.asr import tone_corpus
from tests.collections.asr.tiny_models import build_model, build_trainer, lhotse_set
from tests.collections.asr.transducer_loss.backends import needs_linux
from tests.collections.asr.transducer_loss.fused_steps import logged_warnings
from tests.multirank import run_ranks

pytestmark = [pytest.mark.integration, needs_linux]


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    manifest = tone_corpus.write_manifest(
        tmp_path_factory.mktemp('corpus') / 'set.json', tone_corpus.random_texts(8, 0)
    )
    return lhotse_set(manifest, batch_size=3)


def add_adapters(model):
    """One is trained, with all else frozen. The other is off, so DDP has to find it unused."""
    from nemo.collections.common.parts.adapter_modules import LinearAdapterConfig

    model.requires_grad_(False)
    for name in 'on', 'off':
        model.joint.add_adapter(name, LinearAdapterConfig(16, 4))
    model.joint.set_enabled_adapters('off', enabled=False)


def add_hook(model):
    model.joint.joint_net.register_forward_hook(lambda layer, inputs, output: 0.5 * output)


def fit(kind, prepare, data, use_tiles, **settings):
    """The weights, the logged metrics and the warnings about tiles."""
    torch.backends.mkldnn.enabled = False  # its LSTM refuses half precision on some CPUs
    if prepare is add_adapters:
        settings['strategy'] = 'ddp_find_unused_parameters_true'
    trainer = build_trainer(max_steps=2, limit_train_batches=2, log_every_n_steps=2, **settings)
    config = {'loss': {'loss_name': 'lattice'}, 'rnnt_reduction': 'mean_volume', 'optim': {'lr': 0.1}}
    model = build_model(kind, trainer, train_ds=data, validation_ds=data, **config)
    model.joint.use_tiles = use_tiles
    if prepare:
        prepare(model)
    with logged_warnings() as warnings:
        trainer.fit(model)
    metrics = {name: trainer.callback_metrics[name].item() for name in ('train_loss', 'val_loss', 'val_wer')}
    weights = {name: weight.cpu() for name, weight in model.state_dict().items()}
    return weights, metrics, [warning for warning in warnings if 'tiles' in warning]


@pytest.mark.parametrize(
    'kind, prepare',
    [('tdt', None), ('hybrid_prompt', None), ('hat', None), ('rnnt', add_adapters), ('multiblank', add_hook)],
    ids=['tdt', 'hybrid_prompt', 'hat', 'adapters', 'hook'],
)
def test_two_ranks_train_and_validate_as_without_tiles(kind, prepare, data):
    tiled, dense = (run_ranks(2, fit, kind, prepare, data, use_tiles) for use_tiles in (True, False))
    for (*ours, warnings), (*theirs, _) in zip(tiled, dense, strict=True):
        assert not warnings, warnings
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize('kind, precision', [('tdt', '16-mixed'), ('hat', 'bf16-mixed'), ('rnnt', 'bf16-true')])
def test_half_precision(kind, precision, data):
    tiled, dense = (
        run_ranks(1, fit, kind, None, data, use_tiles, precision=precision)[0] for use_tiles in (True, False)
    )
    assert tiled[1]['val_loss'] == pytest.approx(dense[1]['val_loss'], rel=0.05)


def grids_in_validation(data):
    """The shapes of the tensors that have the joint's width for each frame and token."""
    from torch.utils._python_dispatch import TorchDispatchMode

    grids = []

    class Grids(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            shape = tuple(getattr(result, 'shape', ()))
            if len(shape) == 4 and shape[3] == 101 and min(shape[1:3]) > 1:
                grids.append(shape)
            return result

    trainer = build_trainer()
    model = build_model('rnnt', trainer, validation_ds=data, joint={'jointnet': {'joint_hidden': 101}})
    with Grids():
        [metrics] = trainer.validate(model)
    return grids, metrics['val_loss']


def test_validation_builds_no_logits(data):
    [(grids, loss)] = run_ranks(1, grids_in_validation, data)
    assert loss > 0 and not grids, 'validation builds the logits'
