# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import copy
from pathlib import Path

import pytest

from tests.collections.asr.fine_tuning.kit import (
    LETTERS,
    assert_same,
    build,
    check_each,
    letter_tokenizer,
    same_weights,
)
from tests.collections.asr.tiny_models import build_trainer

pytestmark = pytest.mark.integration
NEW_LETTERS = list('tsromlifeda ')


def aggregate(**folders):
    from omegaconf import OmegaConf

    langs = {lang: {'dir': folder, 'type': 'bpe'} for lang, folder in folders.items()}
    return OmegaConf.create({'type': 'agg', 'langs': langs})


def change(model, kind, **options):
    if kind.endswith('_char'):
        model.change_vocabulary(NEW_LETTERS, **options)
    elif kind == 'canary':
        special = model.cfg.tokenizer.langs.spl_tokens.dir
        model.change_vocabulary(aggregate(spl_tokens=special, en=letter_tokenizer('new')), 'agg', **options)
    else:
        model.change_vocabulary(letter_tokenizer('new', '<EOU>', '<EOB>'), 'bpe', **options)


def describe(model):
    """The classes and plain settings of all parts, and which tokenizer and decoding each has."""
    description = {name: (weight.shape, weight.dtype) for name, weight in model.state_dict().items()}
    parts = dict(model.named_modules(remove_duplicate=False))
    parts |= {name: getattr(model, name, None) for name in ('tokenizer', 'prompt')}
    decodings = [getattr(model, name, None) for name in ('decoding', 'ctc_decoding')]
    for name, part in parts.items():
        description[f'{name} class'] = type(part)
        for key, value in getattr(part, '__dict__', {}).items():
            if key == 'decoding':
                description[f'{name}.{key}'] = [value is decoding for decoding in decodings]
            elif key == 'tokenizer' and name != 'tokenizer':
                description[f'{name}.{key}'] = value is model.tokenizer
            elif isinstance(value, int | float | str) and key[0] != '_' and not key.endswith(('guid', 'path')):
                description[f'{name}.{key}'] = value
    for index, decoding in enumerate(decodings):
        for key in 'blank_id', 'durations', 'big_blank_durations', 'preserve_alignments', 'compute_timestamps':
            description[f'decoding {index} {key}'] = getattr(decoding, key, None) or None
    return description


def assert_consistent(model):
    fresh = type(model)(copy.deepcopy(model.cfg), trainer=None)
    assert_same(describe(model), describe(fresh), 'it differs from a model built from its config')
    model.save_to('changed.nemo')
    restored = type(model).restore_from('changed.nemo')
    assert same_weights(restored, model)
    assert_same(describe(model), describe(restored), 'it was restored differently')
    return fresh


def change_and_train(kind, data):
    import torch

    data = data | {'use_lhotse': kind == 'canary' or 'prompt' in kind or 'eou' in kind}
    # The hybrid EOU model has no training step, and the multi-talker one needs diarized data.
    actions = {'hybrid_eou': ['validate'], 'multitalker': []}.get(kind, ['fit'])
    if 'eou' in kind:
        data |= {'window_stride': 0.01, 'subsampling_factor': 8}
    model = build(kind, **({'train_ds': data, 'validation_ds': data} if actions else {}))
    encoder = copy.deepcopy(model.encoder.state_dict())
    change(model, kind)
    assert all(weight.equal(encoder[name]) for name, weight in model.encoder.state_dict().items())
    fresh = assert_consistent(model)
    fresh.load_state_dict(model.state_dict())
    for action in actions:
        initial, metrics = copy.deepcopy(model.state_dict()), []
        for each in model, fresh:
            trainer = build_trainer()
            each.set_trainer(trainer)
            each.on_train_start = lambda: torch.manual_seed(0)
            getattr(trainer, action)(each)
            metrics.append({name: float(value) for name, value in trainer.callback_metrics.items()})
        assert metrics[0] == pytest.approx(metrics[1], nan_ok=True) and 'val_wer' in metrics[0]
        assert same_weights(model, fresh), 'it trains differently'
        head = [name for name in initial if name.startswith(('decoder.', 'transf_decoder.'))]
        assert action != 'fit' or any(not initial[name].cpu().equal(model.state_dict()[name].cpu()) for name in head)


def test_character_model_equals_one_built_from_its_config(corpus):
    check_each(change_and_train, ['tdt_char'], corpus.plain(2))


def test_every_other_class_equals_one_built_from_its_config(corpus):
    kinds = 'ctc_char hybrid_char interctc tdt multiblank hat sampled hybrid prompt hybrid_prompt eou hybrid_eou'
    check_each(change_and_train, [*kinds.split(), 'multitalker', 'canary'], corpus.plain(2))


def change_tokenizer_kind(kind):
    first, second = letter_tokenizer('first'), letter_tokenizer('second', 'x')
    Path(first, 'tokenizer.vocab').write_text('only the first has this file')
    model = build(kind, tokenizer={'dir': first})
    model.save_to('base.nemo')
    model = type(model).restore_from('base.nemo')
    for new in second, aggregate(en=first, de=second), aggregate(de=second), second:
        model.change_vocabulary(new, 'bpe' if new == second else 'agg')
        assert_consistent(model)
        assert new != second or set(model.artifacts) == {'tokenizer.model_path', 'tokenizer.vocab_path'}


def test_nothing_stays_of_the_previous_tokenizer():
    check_each(change_tokenizer_kind, ['ctc'])


def keep(what):
    import torch
    from omegaconf import OmegaConf

    from nemo.collections.common.parts.adapter_modules import LinearAdapterConfig

    kind = {'multitask adapters': 'canary', 'alignments': 'hybrid_eou', 'empty sections': 'hybrid_char'}.get(
        what, 'rnnt'
    )
    model = build(kind, test_ds=None)
    if what == 'dtype':
        model.to(torch.bfloat16)
        change(model, kind)
        assert {weight.dtype for weight in model.parameters()} == {torch.bfloat16}
    elif what.endswith('adapters'):
        if kind == 'canary':
            model.replace_adapter_compatible_modules()
        target = 'transf_decoder' if kind == 'canary' else 'decoder+joint'
        model.add_adapter(f'{target}:mine', LinearAdapterConfig(in_features=16, dim=2))
        adapters = {name: weight for name, weight in model.named_parameters() if 'mine' in name}
        change(model, kind)
        assert adapters and all(model.get_parameter(name) is weight for name, weight in adapters.items())
        if kind == 'rnnt':
            assert_consistent(model)
    elif what == 'alignments':
        greedy = OmegaConf.create({'strategy': 'greedy'})
        change(model, kind, decoding_cfg=greedy, ctc_decoding_cfg=greedy)
        assert_consistent(model)
    else:
        change(model, kind)
        assert model.cfg.test_ds is None and model.cfg.labels == NEW_LETTERS


def test_the_rest_of_the_model_is_kept():
    check_each(keep, ['dtype', 'adapters', 'multitask adapters', 'alignments', 'empty sections'])


def fail_to_change(kind):
    from omegaconf import OmegaConf

    model = build(kind)
    before, config, head = describe(model), copy.deepcopy(model.cfg), model.joint
    with pytest.raises(ValueError, match='strategy'):
        change(model, kind, ctc_decoding_cfg=OmegaConf.create({'strategy': 'unknown'}))
    if kind == 'hybrid':
        Path(letter_tokenizer('incomplete'), 'vocab.txt').unlink()
        with pytest.raises(FileNotFoundError, match=r'vocab\.txt'):
            model.change_vocabulary('incomplete', 'bpe')
    else:
        assert model.joint.vocabulary == LETTERS
    assert (describe(model), model.cfg) == (before, config) and model.joint is head
    assert_consistent(model)


def test_failed_change_changes_nothing():
    check_each(fail_to_change, ['hybrid', 'hybrid_char'])


def train_without_new_loaders(kind, data, texts):
    from lightning.pytorch.callbacks import LambdaCallback

    letters, seen = dict(enumerate(NEW_LETTERS)), []

    def read(trainer, model, batch, index):
        for tokens, length in zip(batch[2].tolist(), batch[3].tolist(), strict=True):
            seen.append(''.join(letters.get(token, '?') for token in tokens[:length]))
        assert set(seen) <= texts, 'the loader gives the old tokens'

    trainer = build_trainer(callbacks=[LambdaCallback(on_train_batch_start=read)], limit_val_batches=0)
    model = build(kind, trainer, train_ds=data)
    change(model, kind)
    trainer.fit(model)
    assert seen


def test_existing_loader_gives_the_new_tokens(corpus):
    check_each(train_without_new_loaders, ['ctc_char'], corpus.plain(2), {row['text'] for row in corpus.rows})
