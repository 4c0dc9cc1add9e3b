"""The Trainer's parts, under users' subclasses and callbacks and under another Lightning."""

import copy

import pytest

from tests.collections.asr.bad_data.clips import data_set, good_clips
from tests.collections.asr.bad_data.runs import run
from tests.collections.asr.ranks.runs import run_trainer, trained_on
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def evaluating_in(hook, action='test', then=None, **arguments):
    from lightning.pytorch.callbacks import LambdaCallback

    def evaluate(trainer, model, *_):
        if trainer.state.fn == 'fit':
            state, name = copy.copy(trainer.state), model._current_fx_name
            getattr(trainer, action)(model, verbose=False, **arguments)
            trainer.state, model._current_fx_name = state, name
            model.to(trainer.strategy.root_device).train()
            if then:
                then()

    return LambdaCallback(**{hook: evaluate})


def fit_and_evaluate(hook, action, train, other):
    sets = {'train_ds': train, 'validation_ds': other, 'test_ds': other}
    return run_trainer('ctc', 'fit', {'max_epochs': 2}, [evaluating_in(hook, action)], **sets)


@pytest.mark.parametrize('hook', ['on_validation_end', 'on_train_epoch_end'])
@pytest.mark.parametrize('action', ['test', 'validate'])
def test_evaluation_inside_a_fit_leaves_it_running(corpus, hook, action):
    [fitted] = run_ranks(1, fit_and_evaluate, hook, action, corpus.plain(4, 2), corpus.plain(2))
    assert fitted.steps == 4


def test_ranks_still_agree_after_an_evaluation_inside_a_fit(corpus):
    runs = run_ranks(2, fit_and_evaluate, 'on_train_epoch_end', 'test', corpus.tarred([2, 2, 2], 2), corpus.plain(2))
    assert sorted(set(trained_on(runs, 1))) == corpus.ids(6)


def lose_a_file_after_testing(data, path):
    from tests.collections.asr.ranks.models import build

    loader = build('ctc', test_ds=data).test_dataloader()
    callback = evaluating_in('on_train_start', dataloaders=loader, then=path.unlink)
    return run(data, callbacks=[callback])


def test_bad_files_are_still_listed_after_an_evaluation_inside_a_fit(tmp_path):
    data = data_set('plain', tmp_path, good_clips(tmp_path, 2))
    [found] = run_ranks(1, lose_a_file_after_testing, data, tmp_path / 'good1.wav')
    assert found.named() == ['good1'], found.error


def without_super(base):
    class Hooks:
        def teardown(self, stage):
            pass

    class OwnSetup(Hooks, base):
        def setup(self, stage=None):
            self.prepared = True

    return OwnSetup


def fit_with_own_setup(data):
    from lightning.pytorch.callbacks import LambdaCallback

    trainers = []
    callback = LambdaCallback(on_fit_end=lambda trainer, model: model.prepared and trainers.append(trainer))
    fitted = run_trainer('ctc', 'fit', {'limit_val_batches': 0}, [callback], train_ds=data, subclass=without_super)
    return fitted.steps, type(trainers[0].fit_loop.epoch_loop).__module__.partition('.')[0]


def test_setup_without_super_still_trains(corpus):
    assert run_ranks(2, fit_with_own_setup, corpus.tarred([4, 4], 2)) == [(2, 'lightning')] * 2


def test_setup_without_super_finishes_on_uneven_shards(corpus):
    assert run_ranks(2, fit_with_own_setup, corpus.tarred([6, 2], 2)) == [(3, 'lightning')] * 2


def fit_on_a_changed_lightning(change, data):
    from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop

    if change == 'lacks it':
        del _TrainingEpochLoop._num_ready_batches_reached
    else:
        _TrainingEpochLoop._num_ready_batches_reached = lambda self, fetcher: True
    with pytest.raises(TypeError) as refusal:
        run_trainer('ctc', 'fit', train_ds=data)
    return str(refusal.value)


@pytest.mark.parametrize('change', ['lacks it', 'has another signature'])
def test_changed_hook_is_named(corpus, change):
    [message] = run_ranks(1, fit_on_a_changed_lightning, change, corpus.plain(2))
    assert 'AgreedEpochs overrides _TrainingEpochLoop._num_ready_batches_reached' in message and change in message


def unmarked_overrides():
    from nemo.collections.asr.models.asr_model import TRAINER_PARTS

    members = [(part, name, getattr(one, 'fget', one)) for part in TRAINER_PARTS for name, one in vars(part).items()]
    overrides = [(part, name, one) for part, name, one in members if callable(one) and hasattr(part.__base__, name)]
    return len(overrides), [
        f'{part.__name__}.{name}' for part, name, one in overrides if not hasattr(one, '__override__')
    ]


def test_every_override_is_checked():
    [(count, unmarked)] = run_ranks(1, unmarked_overrides)
    assert count > 30 and unmarked == []
