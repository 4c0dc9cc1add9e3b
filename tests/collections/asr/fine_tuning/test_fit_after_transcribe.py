# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Scripts that never call train(), and work because transcribe() used to."""

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each, flags
from tests.collections.asr.tiny_models import build_trainer

pytestmark = pytest.mark.integration
LSTM = 'decoder.prediction.dec_rnn.lstm'
WARNING = 'now put in training mode'


def transcribe(model):
    import numpy as np

    model.transcribe([np.zeros(4000, 'float32')], verbose=False)


def fit(model, **hooks):
    """For each step, the names of the modules that were in evaluation mode."""
    from lightning.pytorch.callbacks import LambdaCallback

    steps = []

    def note(*_):
        steps.append({name for name, module in model.named_modules() if not module.training})

    trainer = build_trainer(callbacks=[LambdaCallback(on_before_backward=note, **hooks)], num_sanity_val_steps=1)
    model.set_trainer(trainer)
    trainer.fit(model)
    return steps


def under(model, part):
    return {name for name, _ in model.get_submodule(part).named_modules(prefix=part)}


def fit_after_transcribing(kind, data):
    model = build(kind, train_ds=data, validation_ds=data).eval()
    before = flags(model)
    transcribe(model)
    assert flags(model) == before
    assert fit(model) == [set(), set()], 'it trained in evaluation mode'


def test_model_trains_in_training_mode_with_one_warning(corpus, capsys):
    check_each(fit_after_transcribing, ['ctc', 'rnnt', 'hybrid'], corpus.plain(4, 2))
    assert capsys.readouterr().out.count(WARNING) == 1


def fit_after(script, data):
    model, expected, hooks = build('rnnt', train_ds=data, validation_ds=data), set(), {}
    if script == 'validating too':
        transcribe(model.eval())
        build_trainer().validate(model, verbose=False)
    elif script == 'freezing':
        model.encoder.layers.requires_grad_(False)
        model.decoder.prediction.dec_rnn.requires_grad_(False)
        transcribe(model.eval())
        expected = under(model, 'encoder.layers') | under(model, 'decoder.prediction.dec_rnn') - {LSTM}
    elif script == 'choosing a mode for one part':
        transcribe(model.eval())
        model.encoder.eval()
        expected = under(model, 'encoder')
    elif script == 'a callback that forgets train()':
        hooks['on_train_batch_start'] = lambda *_: transcribe(model.eval())
    elif script == 'a hook without super()':
        hooks['on_train_epoch_start'] = lambda *_: transcribe(model.eval())
        model.on_train_batch_start = lambda *_: None
    elif script == 'an RNN in evaluation mode':
        model.decoder.eval()
        transcribe(model)
        expected = under(model, 'decoder') - {LSTM}
    trainable = [weight.requires_grad for weight in model.parameters()]
    assert fit(model, **hooks) == [expected, expected]
    assert [weight.requires_grad for weight in model.parameters()] == trainable


def test_other_such_scripts_train_all_but_what_they_froze(corpus):
    scripts = ['freezing', 'choosing a mode for one part', 'a callback that forgets train()']
    check_each(fit_after, [*scripts, 'a hook without super()', 'an RNN in evaluation mode'], corpus.plain(4, 2))


def fit_in_evaluation_mode(script, data):
    model, hooks = build('ctc', train_ds=data, validation_ds=data).eval(), {}
    if script == 'eval() again':
        transcribe(model)
        model.eval()
    elif script == 'transcribing in validation':
        hooks['on_validation_end'] = lambda *_: transcribe(model)
    assert fit(model, **hooks) == [under(model, '')] * 2


def test_script_that_asks_for_evaluation_mode_keeps_it(corpus, capsys):
    scripts = ['no inference', 'eval() again', 'transcribing in validation']
    check_each(fit_in_evaluation_mode, scripts, corpus.plain(4, 2))
    assert WARNING not in capsys.readouterr().out
