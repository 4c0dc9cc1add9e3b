# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each

pytestmark = pytest.mark.integration
KINDS = ['prompt', 'hybrid_prompt']
EN, AUTO, DE = 0, 1, 2
PROMPTS = {'prompt_dictionary': {'en': EN, 'auto': AUTO, 'de': DE}, 'num_prompts': 3}


def transcribe(kind, files, manifest):
    import soundfile

    model, seen = build(kind, model_defaults=PROMPTS), []
    model.prompt_kernel.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0][:, 0, -3:].argmax(-1)))

    def prompts(audio, **language):
        seen.clear()
        model.transcribe(audio, verbose=False, **language)
        return [int(index) for index in seen]

    arrays = [soundfile.read(file, dtype='float32')[0] for file in files]
    for audio in files, arrays:
        assert prompts(audio, target_lang='de') == [DE] * 4
        assert prompts(audio) == [AUTO] * 4
        with pytest.raises(ValueError, match=r"Unknown .* 'xx'"):
            prompts(audio, target_lang='xx')
    assert prompts(manifest, target_lang='de') == [DE] * 4
    assert prompts(manifest, target_lang='auto') == [AUTO, AUTO, AUTO, EN]
    assert prompts(manifest) == [EN, DE, AUTO, EN]


def test_transcribe_uses_the_target_language(corpus):
    changes = {}, {'lang': 'de'}, {'lang': None}, {'prompt_mode': 'langID'}
    rows = [row | change for row, change in zip(corpus.rows, changes, strict=False)]
    check_each(transcribe, KINDS, [row['audio_filepath'] for row in rows], corpus.manifest(rows))


def load_prompts(kind, data):
    import random

    from omegaconf import OmegaConf

    model = build(kind, model_defaults=PROMPTS)

    def two_passes(split, **settings):
        getattr(model, f'setup_{split}_data')(OmegaConf.create(data | PROMPTS | settings))
        loader = {'training': model._train_dl, 'validation': model._validation_dl, 'test': model._test_dl}[split]
        return [random.seed(seed) or [int(index) for batch in loader for index in batch[4]] for seed in (1, 2)]

    for split in 'validation', 'test':
        assert two_passes(split) == [[EN] * 16] * 2, 'the prompts are random'
    assert two_passes('validation', default_prompt_mode='auto') == [[AUTO] * 16] * 2
    assert two_passes('validation', unified_auto_ratio=1.0) == [[AUTO] * 16] * 2
    first, second = two_passes('validation', default_prompt_mode='unified')
    assert first == second and set(first) == {EN, AUTO}
    assert 'fixed_prompts' not in model.cfg.validation_ds
    with pytest.raises(ValueError, match="prompt mode 'langid'"):
        two_passes('validation', default_prompt_mode='langid')
    with pytest.raises(ValueError, match='no language'):
        two_passes('validation', lang_field='absent')
    first, second = two_passes('training')
    assert first != second


def test_only_training_draws_prompts_at_random(corpus):
    check_each(load_prompts, KINDS, corpus.lhotse(16))
