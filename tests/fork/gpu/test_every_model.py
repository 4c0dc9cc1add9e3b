"""Each model class logs, gathers and reduces in its own way, and any of that may leave a tensor on the host."""

import math

import pytest

from tests.collections.asr.fine_tuning import kit
from tests.collections.asr.ranks import models as families
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
_MODULES = 'nemo.collections.asr.modules'
CLASSES = {
    'ctc_char': 'EncDecCTCModel',
    'ctc': 'EncDecCTCModelBPE',
    'rnnt_char': 'EncDecRNNTModel',
    'tdt': 'EncDecRNNTBPEModel',
    'hybrid_char': 'EncDecHybridRNNTCTCModel',
    'hybrid': 'EncDecHybridRNNTCTCBPEModel',
    'prompt': 'EncDecRNNTBPEModelWithPrompt',
    'hybrid_prompt': 'EncDecHybridRNNTCTCBPEModelWithPrompt',
    'eou': 'EncDecRNNTBPEEOUModel',
    'hybrid_eou': 'EncDecHybridRNNTCTCBPEEOUModel',
    'multitalker': 'EncDecMultiTalkerRNNTBPEModel',
    'canary': 'EncDecMultiTaskModel',
    'transformer': 'EncDecTransfModelBPE',
    'label': 'EncDecSpeakerLabelModel',
    'classification': 'EncDecClassificationModel',
    'regression': 'EncDecRegressionModel',
    'frame': 'EncDecFrameClassificationModel',
    'sortformer': 'SortformerEncLabelModel',
    'ssl': 'SpeechEncDecSelfSupervisedModel',
    'masked': 'EncDecMaskedTokenPredModel',
    'denoising': 'EncDecDenoiseMaskedTokenPredModel',
}
# The other actions of these fail in the model's own code, for reasons that have nothing to do with the device.
ACTIONS = {'hybrid_eou': ['validate'], **{kind: ['fit'] for kind in ('regression', 'ssl', 'masked', 'denoising')}}


def model_classes():
    import importlib
    import inspect
    import pkgutil

    from nemo.collections.asr import models
    from nemo.core import ModelPT

    modules = [
        importlib.import_module(one.name) for one in pkgutil.iter_modules(models.__path__, f'{models.__name__}.')
    ]
    classes = (cls for module in modules for _, cls in inspect.getmembers(module, inspect.isclass))
    return {cls.__name__: cls for cls in classes if issubclass(cls, ModelPT) and not inspect.isabstract(cls)}


def build(kind, trainer, **sets):
    def as_own_class(_):
        return model_classes()[CLASSES[kind]]

    if kind in ('masked', 'denoising'):
        books, pieces = {'num_classes': 8}, f'{_MODULES}.ssl_modules'
        quantizer = {'feat_in': 16, 'code_dim': 4, 'num_books': 1, 'combine_time_steps': 8}
        config = {
            'num_books': 1,
            'squeeze_single': False,
            'preprocessor': {'pad_to': 8},
            'quantizer': {'_target_': f'{pieces}.RandomProjectionVectorQuantizer', **quantizer, **books},
            'masking': {'_target_': f'{pieces}.RandomBlockMasking', 'feat_in': 16, 'block_size': 16},
            'decoder': {'_target_': f'{pieces}.MultiSoftmaxDecoder', **books},
            'loss': {'_target_': 'nemo.collections.asr.losses.MultiMLMLoss', 'combine_time_steps': 8},
        }

        def without_ctc_loss(base):
            return lambda cfg, trainer: cfg.loss.pop('num_classes') and as_own_class(base)(cfg, trainer)

        # The quantizer's codebooks are made in float64, and its forward can't mix that with float32.
        return families.build('ssl', trainer, without_ctc_loss, **config, **sets).float()
    if kind == 'classification':
        return families.build('label', trainer, as_own_class, **sets)
    if kind == 'regression':
        return families.build('label', trainer, as_own_class, is_regression_task=True, **sets)
    return kit.build(kind, trainer, **sets)


def data_for(kind, corpus):
    """Five utterances in batches of two, which two ranks can't share evenly."""
    if kind in ('frame', 'sortformer'):
        return (corpus.frames if kind == 'frame' else corpus.speakers)(5) | {'batch_size': 2}
    if kind == 'regression':
        return corpus.plain([row | {'label': row['duration']} for row in corpus.rows[:5]], 2)
    if 'eou' in kind:
        return corpus.lhotse(5, 2, window_stride=0.01, subsampling_factor=8)
    return (corpus.lhotse if 'prompt' in kind or kind in ('canary', 'transformer', 'multitalker') else corpus.plain)(
        5, 2
    )


def run_each_action(kind, data):
    actions, metrics = ACTIONS.get(kind, ['fit', 'test']), {}
    trainer = build_trainer(
        strategy='ddp_find_unused_parameters_true', use_distributed_sampler=True, log_every_n_steps=1
    )
    model = build(kind, trainer, train_ds=data, validation_ds=data, **({'test_ds': data} if 'test' in actions else {}))
    for action in actions:
        getattr(trainer, action)(model)
        metrics |= {name: float(value) for name, value in trainer.callback_metrics.items()}
    return type(model).__name__, {name: value for name, value in metrics.items() if name.startswith(('val', 'test'))}


@pytest.mark.parametrize('kind', CLASSES)
def test_class_trains_validates_and_tests_on_two_ranks(corpus, kind):
    (name, metrics), (_, of_other_rank) = run_ranks(2, run_each_action, kind, data_for(kind, corpus))
    assert name == CLASSES[kind]
    assert metrics == pytest.approx(of_other_rank, nan_ok=True)
    assert metrics['val_utterances'] == 5
    assert kind == 'regression' or math.isfinite(metrics['val_loss'])  # which keeps no outputs, and so logs none


def class_names():
    return set(model_classes())


def test_no_class_is_left_out():
    assert run_ranks(1, class_names) == [set(CLASSES.values())]
